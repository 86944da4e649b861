"""Match the shapes of outputs and targets. Nothing is ever broadcast."""

from dataclasses import dataclass

from .options import Options

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """How a batch reads as a table: a row for each example, pixel or token, and `width` outputs in a row."""

    lead: Shape  # the axes that make up the rows; the first one counts examples
    width: int
    one_hot: bool = False


def find_layout(options: Options, outputs: Shape, targets: Shape) -> Layout:
    """Raise unless the shapes fit the task."""
    if options.task in ("multiclass", "tokens"):
        return _one_class_a_row(options, outputs, targets)
    shape = _common_shape(options, outputs, targets)
    if options.task == "multilabel":
        shape = squeezed(shape) if len(shape) > 2 else shape
        if len(shape) < 2:
            raise ValueError(
                f"{options.call} needs outputs shaped (batch, labels), but got {outputs}. "
                'For one score an example, use validation("binary").'
            )
        return Layout(shape[:-1], shape[-1])
    shape = squeezed(shape)
    if options.task == "regression" and len(shape) == 2:
        return Layout(shape[:1], shape[1])
    return Layout(shape, 1)


def squeezed(shape: Shape) -> Shape:
    """Drop a trailing axis of 1, but keep the batch axis, and restore it where `.squeeze()` took it."""
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape or (1,)


def _one_class_a_row(options: Options, outputs: Shape, targets: Shape) -> Layout:
    if len(outputs) == 1 and targets == ():
        outputs = (1, *outputs)
    if len(outputs) < 2 or outputs[-1] < 2:
        raise ValueError(
            f"{options.call} needs outputs shaped (batch, classes), but got {outputs}. "
            'For one score an example, use validation("binary"); pass scores, not predicted labels.'
        )
    lead, width = outputs[:-1], outputs[-1]
    if (targets or (1,)) in (lead, (*lead, 1)):
        return Layout(lead, width)
    if targets == outputs:
        return Layout(lead, width, one_hot=True)
    advice = "Pass one label for each row of scores."
    if len(outputs) > 2 and targets in ((outputs[0], *outputs[2:]), (outputs[0], 1, *outputs[2:])):
        advice = "Classes go on the last axis: pass outputs.movedim(1, -1)."
    raise ValueError(
        f"{options.call} got outputs shaped {outputs} and so needs targets shaped {lead}, "
        f"or {outputs} if one-hot, but got {targets}. {advice}"
    )


def _common_shape(options: Options, outputs: Shape, targets: Shape) -> Shape:
    if outputs == targets or squeezed(outputs) == squeezed(targets):
        return max(outputs, targets, key=len)
    advice = "Reshape one to match the other, since broadcasting would pair the wrong values."
    if options.task != "regression" and outputs[:-1] == squeezed(targets):
        advice = 'For a score for each class and one label an example, use validation("multiclass").'
    raise ValueError(
        f"{options.call} needs outputs and targets of one shape, but got outputs shaped {outputs} "
        f"and targets shaped {targets}. {advice}"
    )
