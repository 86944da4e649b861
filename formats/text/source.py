"""One text file, parsed as far as its syntax goes: a JSON document, or a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import FormatError
from ..json_text import BrokenJsonError, parse_json
from .delimited import read_delimited
from .model import Options
from .table import Table

_COMMENTS = re.compile(r"(?:\s*+(?:#|//)[^\n]*+\n)*+\s*")
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|,(?=\s*+[]}])')
_JSON_WORDS = {"None": "null", "True": "true", "False": "false", "nan": "NaN", "inf": "Infinity"}
_PYTHON_WORD = re.compile(rf"(?:(?<=: )|(?<=: -))(?:{'|'.join(_JSON_WORDS)})(?=[,}}])")
_JSON_START = re.compile(r'\{\s*["}]|\[\s*[\[{\]]|\[\s*[-\d][-+.\deE]*\s*[,\]]')


@dataclass
class Source:
    """Exactly one of `document` and `table` is set. Readers add what they skipped or assumed to `notes`."""

    path: Path
    options: Options
    document: Any = None
    table: Table | None = None
    notes: list[str] = field(default_factory=list)


def parse(path: Path, text: str, options: Options) -> Source:
    source = Source(path, options)
    if text.lstrip().startswith("```"):  # pasted from Markdown
        text = re.sub(r"(?m)^```.*$", "", text)
    comments = _COMMENTS.match(text)
    start = comments.end() if comments else 0
    if _JSON_START.match(text, start):
        try:
            source.document = _parse_loosely("\n" * text.count("\n", 0, start) + text[start:])
        except FormatError:
            if not _has_object_lines(text):
                raise
    if source.document is None and _has_object_lines(text):
        source.table = Table.of_records(_object_lines(text, source.notes), "line")
    elif source.document is None:
        source.table = read_delimited(text, source.notes)
    return source


def _parse_loosely(text: str) -> Any:
    """Hand-written JSON often has a comma after its last item, or is really a dictionary that was printed."""
    if text.startswith("{'") and '"' not in text:
        text = _PYTHON_WORD.sub(lambda match: _JSON_WORDS[match[0]], text.replace("'", '"'))
    try:
        return parse_json(text)
    except BrokenJsonError:
        if not re.search(r",\s*[]}]", text):
            raise
    return parse_json(_STRING_OR_LAST_COMMA.sub(lambda match: match[1] or " ", text))


def _has_object_lines(text: str) -> bool:
    """Whether one of the first lines is a whole object, and is not just part of a longer document."""
    for line in text.lstrip().split("\n", 10)[:10]:
        if line.startswith("{") and line.rstrip().endswith("}"):
            return True
        if line.strip() in ("{", "["):
            return False
    return False


def _object_lines(text: str, notes: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = text.split("\n")
    broken = []
    for number, line in enumerate(lines, 1):
        line = line.strip().removesuffix(",")
        if not line or line.startswith(("#", "//")):
            continue
        try:
            record = _parse_loosely(line)
        except BrokenJsonError:
            record = None
        except FormatError as error:
            raise FormatError(f"line {number}: {error}") from None
        if isinstance(record, dict):
            yield number, record
        elif number == len(lines):
            notes.append(f"truncated inside line {number}; the lines before it were read")
        else:
            broken.append(number)
    if broken:
        notes.append(f"{len(broken):,} line(s) that are no JSON objects skipped, from line {broken[0]}")
