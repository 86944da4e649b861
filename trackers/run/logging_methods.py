"""The methods of a `Run` that store what the script gives them."""

from collections.abc import Mapping
from typing import Any, Literal

from ...core.errors import LimitError
from ...core.limits import MAX_TEXT_LENGTH
from ..recording.recorder import Recorder


class LoggingMethods:
    """A base of `Run`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        recorder.as_histogram = _as_histogram

    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Store numbers, without waiting for the database or a GPU.

        Args:
            values: Numbers, NumPy scalars or one-element tensors, by series name. The keys of nested
                mappings are joined with "/". None gives no point, and text is stored as `log_text` does.
                An array gives a series for each value, or a histogram if it has more than 128.
            step: The step to store at. By default, the run's step rules choose it.

        Raises:
            TypeError: A value is none of these, or `step` is not whole. Nothing of the call is stored.
            LimitError: A name is too long, or the run would have too many series.

        Example:
            run.log({"train/loss": loss, "lr": 0.01})
        """
        self._recorder.log(values, step)

    def log_image(self, name: str, image: Any, step: int | None = None, caption: Any = None) -> None:
        """Store a picture.

        Args:
            name: The name under which the dashboard shows it.
            image: A tensor or an array with channels first or last, a PIL image or a Matplotlib figure.
                A batch is tiled.
            step: The step to store at. By default, the run's step rules choose it.
            caption: Text to show under it, or a list with one for each picture of a batch.

        Raises:
            TypeError, ValueError: `image` is not an array of numbers, or has no picture's shape.

        Example:
            run.log_image("samples", generator(noise))
        """
        from ..media.images import caption_text, encode_image

        data, file = encode_image(image)
        if caption is not None:
            data["caption"] = self._recorder.mask(caption_text(caption))
        self._recorder.log_record("image", name, data, file, step)

    def log_table(self, name: str, table: Any, step: int | None = None) -> None:
        """Store a table, such as of prompts and their answers.

        Args:
            name: The name under which the dashboard shows it.
            table: A data frame, a list with a mapping for each row, or a mapping of names to columns.
            step: The step to store at. By default, the run's step rules choose it.

        Raises:
            TypeError, ValueError: `table` is none of these.
            LimitError: It has too many cells, columns or characters.

        Example:
            run.log_table("answers", [{"prompt": prompt, "answer": answer, "score": 0.8}])
        """
        from ..media.tables import encode_table

        self._recorder.log_record("table", name, encode_table(table, self._recorder.masking()), b"", step)

    def log_histogram(self, name: str, values: Any, step: int | None = None) -> None:
        """Store how values are distributed. NaN and infinities are counted apart.

        Args:
            name: The name under which the dashboard shows it.
            values: A tensor or an array of any shape, a list of them, or what `numpy.histogram` returned.
            step: The step to store at. By default, the run's step rules choose it.

        Raises:
            TypeError: `values` are not real numbers.
            LimitError: There are too many.

        Example:
            run.log_histogram("rewards", rewards)
        """
        self._recorder.log_record("histogram", name, _as_histogram(values), b"", step)

    def log_text(self, name: str, text: str, step: int | None = None) -> None:
        """Store a sample of text. It is always shown as plain text.

        Args:
            name: The name under which the dashboard shows it.
            text: The text.
            step: The step to store at. By default, the run's step rules choose it.

        Raises:
            TypeError: `text` is not a string.
            LimitError: `text` is too long.

        Example:
            run.log_text("sample", tokenizer.decode(tokens))
        """
        if not isinstance(text, str):
            raise TypeError(
                f"log_text() needs a string for {name!r}, but got {type(text).__name__}. Use str()."
            )
        if len(text) > MAX_TEXT_LENGTH:
            raise LimitError(
                f"log_text() takes {MAX_TEXT_LENGTH:,} characters, but {name!r} has {len(text):,}."
            )
        self._recorder.log_record("text", name, {"text": text}, b"", step)

    def log_summary(self, summary: Any, step: int | None = None) -> None:
        """Store the scalars, histograms, images and text of a `tf.compat.v1` summary.

        Args:
            summary: The bytes that `Session.run` returns for a summary op, or a `Summary`.
            step: The step to store at. By default, the run's step rules choose it.

        Raises:
            TypeError, ValueError: `summary` is neither.

        Example:
            run.log_summary(session.run(merged), step)
        """
        from ..tensorflow.v1.summaries import log_summary

        log_summary(self._recorder, summary, step)

    def define(
        self, name: str, *, goal: Literal["min", "max"] | None = None, role: Literal["loss"] | None = None
    ) -> None:
        """Say what a series' name does not show.

        Args:
            name: The series.
            goal: "min" or "max", whichever is better.
            role: "loss" makes the findings treat the series as a training loss.

        Raises:
            ValueError: `goal` or `role` has another value.

        Example:
            run.define("val/fid", goal="min")
        """
        if goal not in ("min", "max", None):
            raise ValueError(f'goal must be "min" or "max", but got {goal!r}.')
        if role not in ("loss", None):
            raise ValueError(f'role must be "loss", but got {role!r}.')
        self._recorder.define(
            name, **{key: value for key, value in (("goal", goal), ("role", role)) if value}
        )


def _as_histogram(values: Any) -> dict[str, Any]:
    from ..media.histograms import encode_histogram

    return encode_histogram(values)
