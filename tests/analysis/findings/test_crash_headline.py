"""A crash's headline is its cause, however the traceback wraps it."""

import traceback

import pytest
from support.histories import alarms, falling

FRAMES = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    fit()\n'
GRAPH = (
    "tensorflow.python.framework.errors_impl.InvalidArgumentError: Graph execution error:\n\n"
    "Detected at node loss/Softmax defined at (most recent call last):\n"
    '  File "train.py", line 3, in <module>\n\n  File "nn.py", line 9, in crossentropy\n\n'
    "Received a label value of 10 which is outside the valid range of [0, 10).\n"
    "\t [[{{node loss/Softmax}}]] [Op:__inference_multi_step_on_iterator_9]\n"
)
LAYER = (
    "ValueError: Exception encountered when calling Dense.call().\n\n\x1b[1mShapes differ\x1b[0m\n\nArguments"
)


def printed(error):
    try:
        raise error
    except BaseException:  # noqa: BLE001 - only its text is wanted
        return traceback.format_exc()


def local_error():
    class Unfit(Exception):
        pass

    return Unfit("the batch is empty\nhint: look at the sampler")


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (
            FRAMES + GRAPH,
            "InvalidArgumentError: Received a label value of 10 which is outside the valid range of [0, 10).",
        ),
        (FRAMES + LAYER, "ValueError: Shapes differ"),
        (
            printed(ExceptionGroup("all", [ExceptionGroup("some", [KeyError("x")]), OSError()])),
            "KeyError: 'x'",
        ),
        (printed(local_error()), "Unfit: the batch is empty"),
        (printed(RuntimeError("\nout of memory")), "RuntimeError: out of memory"),
        (printed(AssertionError()), "AssertionError"),
    ],
    ids=["graph", "layer", "group", "two lines", "blank first line", "no message"],
)
def test_the_title_names_the_cause(error, cause):
    (finding,) = alarms({"loss": falling()}, status="failed", error=error)
    assert finding.title == f"The run crashed: {cause}"
