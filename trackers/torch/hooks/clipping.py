"""Tells watchers when torch is about to clip or unscale gradients, for which it has no hook.

Torch's functions are wrapped while a model is watched, and put back when the last watcher goes.
"""

import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch
from torch.amp.grad_scaler import GradScaler
from torch.nn.utils import clip_grad
from torch.optim import Optimizer

from ...recording.patches import Around, patch
from ..internals import CLIP_GROUPING


class Listener(Protocol):
    def will_clip(self, gradients: Iterable[Any]) -> None: ...

    def has_unscaled(self, scaler: GradScaler, optimizer: Optimizer) -> None: ...


_listeners: "weakref.WeakSet[Listener]" = weakref.WeakSet()
_undo: dict[tuple[Any, str], Callable[[], None]] = {}


def listen(listener: Listener) -> None:
    """Call again once training has begun, to cover classes that were imported meanwhile."""
    _listeners.add(listener)
    _wrap(clip_grad, CLIP_GROUPING, _around_grouping)
    for scaler in (GradScaler, *GradScaler.__subclasses__()):
        _wrap(scaler, "unscale_", _around_unscaling)
    if fsdp := sys.modules.get("torch.distributed.fsdp"):
        _wrap(fsdp.FullyShardedDataParallel, "clip_grad_norm_", _around_fsdp_clipping)


def stop(listener: Listener) -> None:
    _listeners.discard(listener)
    while _undo and not _listeners:
        _undo.popitem()[1]()


def _wrap(owner: Any, name: str, around: Around) -> None:
    if (owner, name) not in _undo and name in vars(owner):
        _undo[owner, name] = patch(owner, name, around)


def _around_grouping(group: Callable[..., Any], lists: Any, *args: Any, **kwargs: Any) -> Any:
    # Compiled code stays as it is. Its clipping is found as hand-written clipping is.
    if not torch.compiler.is_compiling():
        for listener in list(_listeners):
            listener.will_clip(lists[0])
    return group(lists, *args, **kwargs)


def _around_fsdp_clipping(clip: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_compiling():
        for listener in list(_listeners):
            listener.will_clip(parameter.grad for parameter in module.parameters())
    return clip(module, *args, **kwargs)


def _around_unscaling(
    unscale: Callable[..., Any], scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any
) -> Any:
    result = unscale(scaler, optimizer, *args, **kwargs)
    _tell_of_unscaling(scaler, optimizer)
    return result


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _tell_of_unscaling(scaler: GradScaler, optimizer: Optimizer) -> None:
    if scaler.is_enabled():
        for listener in list(_listeners):
            listener.has_unscaled(scaler, optimizer)
