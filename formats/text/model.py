"""What the text readers take and give."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ...core.errors import FormatError
from ...db.model import Floats, Ints
from ..naming import Origin

Decimal = Literal[".", ","]


class NotALogError(FormatError):
    """The file is sound, but holds no metrics. In a folder, such files are passed over."""


@dataclass(frozen=True)
class Options:
    """What settles an ambiguous file."""

    step: str | None = None  # the column that counts steps
    decimal: Decimal | None = None
    align: bool = False  # move evaluation rows that count their own batches to the training step


@dataclass(frozen=True)
class TextSeries:
    """One column's points, in file order."""

    tag: str
    origin: Origin
    steps: Ints
    values: Floats
    times: Floats | None = None  # seconds since the epoch
    elapsed: Floats | None = None  # seconds since the run began, where the file has only those
    in_epochs: bool = False


@dataclass
class TextRun:
    """The part of a file that belongs to one run."""

    series: list[TextSeries]
    config: dict[str, Any] = field(default_factory=dict)
    name: str | None = None  # where the file names the run
    key: str = ""  # tells the runs of one file apart
    family: str | None = None  # shared by the files that hold one run, relative to the file's folder
    member: str = ""  # what this file is to its family
    counted: bool = False  # a column is named as a count of steps or epochs
    recognised: bool = False  # the file has the shape of one particular tool's log
