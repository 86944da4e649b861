"""The private parts of PyTorch that looking at a program needs: those of autograd's nodes, and of views.

`tests/trackers/torch/test_first_steps.py` fails as soon as a part goes or changes its meaning.
"""

import gc
import sys
from collections.abc import Sized
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch import Tensor

Node = Any

_SHOWS_HOOKS = hasattr(torch._C._autograd.SavedTensor, "unpack_hook")  # from PyTorch 2.10
_UNREADABLE = object()


def shape_of(node: Node, output: int = 0) -> tuple[int, ...]:
    """The shape of a tensor that the node's operation made."""
    return tuple(node._input_metadata[output].shape)


def number_of(node: Node) -> int:
    """How many nodes its thread had made before it."""
    return int(node._sequence_nr())


def setting(node: Node, name: str) -> Any:
    """An argument of the node's operation that is no tensor, or None."""
    value = getattr(node, f"_saved_{name}", None)
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value  # -1 is kept unsigned


def saved(node: Node, name: str) -> Tensor | None:
    """A tensor that the node keeps. None if reading it would run a checkpointed part of the model again."""
    if _SHOWS_HOOKS:
        raw: Any = getattr(node, f"_raw_saved_{name}", None)
        tensor = raw.data if getattr(raw, "unpack_hook", True) is None else None
    else:
        tensor = _read_without_python(node, f"_saved_{name}")
    if type(tensor) is not Tensor or tensor.layout is not torch.strided:
        return None
    return tensor.detach() if tensor.requires_grad else tensor  # a dispatch mode cannot detach a number


def is_plain(node: Node) -> bool:
    """Whether running the node backwards is only arithmetic: no Python, and no recomputation."""
    kind: type = type(node)
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        return False
    if not _SHOWS_HOOKS:
        names = (name.removeprefix("_raw") for name in _saved_names(kind))
        return all(_read_without_python(node, name) is not _UNREADABLE for name in names)
    raws = (getattr(node, name) for name in _saved_names(kind))
    kept = (each for raw in raws for each in (raw if isinstance(raw, tuple) else (raw,)))
    return all(getattr(each, "unpack_hook", True) is None for each in kept)


def _read_without_python(node: Node, name: str) -> Any:
    """Read an attribute, but give up before the first line of any hook that reading it calls."""
    if sys.getprofile() is not None:
        return _UNREADABLE
    is_reading, collects = False, gc.isenabled()

    def refuse(frame: FrameType, event: str, called: Any) -> None:
        nonlocal is_reading
        if event == "call" and is_reading:  # at any other time it is a signal's handler
            raise RuntimeError("A hook would run.")
        is_reading = event == "c_call" and called is getattr

    gc.disable()  # or a finalizer could be taken for a hook
    try:
        sys.setprofile(refuse)
        return getattr(node, name, None)
    except RuntimeError:
        return _UNREADABLE
    finally:
        sys.setprofile(None)
        if collects:
            gc.enable()


@cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def base_of(view: Tensor) -> Tensor | None:
    return view._base


def loader_sizes(iterator: Any) -> tuple[int, int, int] | None:
    """From a `DataLoader`'s iterator: the batch size, the batches of an epoch, and the size of the last."""
    sampler = iterator._index_sampler
    if type(sampler) is not torch.utils.data.BatchSampler or not isinstance(sampler.sampler, Sized):
        return None
    rest = 0 if sampler.drop_last else len(sampler.sampler) % sampler.batch_size
    return sampler.batch_size, len(sampler), rest or sampler.batch_size
