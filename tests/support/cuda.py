"""A stand-in for CUDA: CPU tensors that claim to be on a card, with its waits, captures and failures.

It shows what the tracker asks of a device and when. It cannot show how a real one answers.
"""

import contextlib
import inspect
import math
import traceback
import weakref
from collections import defaultdict, deque

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gradwatch.trackers.recording.devices import pinned
from gradwatch.trackers.torch import internals

aten = torch.ops.aten
_PASSING_ON = (".patches", ".cuda_graphs", ".backward_calls")  # the tracker's wrappers around torch's calls
_WAITS = {aten._local_scalar_dense.default, aten.equal.default, aten._coalesce.default, aten.nonzero.default}


class Card(TorchDispatchMode):
    """Inside `with`, this thread's tensors are the card's, unless they were made pinned or from such."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.waits = []  # the tracker's calls that would have blocked the host
        self.tracker_bytes = self.tracker_peak = 0  # of the tensors that the tracker has made on the card
        self.stalled = False  # if so, copies to the host are only queued
        self.failure = None
        self.now = self.free_at = (
            1000.0  # the time, which the test moves on, and when the queue will be empty
        )
        self._queued, self._captured, self._host = [], None, weakref.WeakSet()
        self._pinned = set()  # addresses
        card, empty, from_numpy = self, torch.empty, torch.from_numpy

        def pinned_empty(*size, pin_memory=False, **options):
            if not pin_memory:
                return empty(*size, **options)
            assert card._captured is None, "pinned memory was allocated during a capture"
            with torch._C._DisableTorchDispatch():
                made = empty(*size, **options).fill_(77)
            card._host.add(made.untyped_storage())
            card._pinned.add(made.data_ptr())
            return made

        def on_the_host(array):
            made = from_numpy(array)
            if _is_tracker_calling():
                card._host.add(made.untyped_storage())
            return made

        class Graph:
            def capture_begin(self):
                card._captured = self.operations = []

            def capture_end(self):
                card._captured = None

            def replay(self):
                with torch.no_grad():
                    for function, args, kwargs, results in self.operations:
                        for old, new in zip(results, _tensors(function(*args, **kwargs)), strict=True):
                            old.data.copy_(new)

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self, stream):
                assert card._captured is None
                self.at = max(card.now, card.free_at)

            def query(self):
                assert card._captured is None, "an event was queried during a capture"
                return card.now >= self.at

            def elapsed_time(self, end):
                assert self.query() and end.query()
                return (end.at - self.at) * 1000

        for name, value in {
            "is_initialized": lambda: True,
            "is_current_stream_capturing": lambda: card._captured is not None,
            "device_count": lambda: 1,
            "memory_allocated": lambda index: 1,
            "current_stream": lambda index: None,
            "CUDAGraph": Graph,
            "Event": Event,
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)
        monkeypatch.setitem(internals.found, "_len_torch_dispatch_stack", lambda: 0)  # a card is no mode
        monkeypatch.setattr(torch, "empty", pinned_empty)
        monkeypatch.setattr(torch, "from_numpy", on_the_host)
        monkeypatch.setattr(pinned, "_returned", defaultdict(deque))
        monkeypatch.setattr(torch.Tensor, "is_cuda", property(self._is_claimed), raising=False)
        monkeypatch.setattr(
            torch.Tensor, "is_cpu", property(lambda t: not self._is_claimed(t)), raising=False
        )
        for name in ("tolist", "numpy", "cpu"):
            monkeypatch.setattr(torch.Tensor, name, self._noting(getattr(torch.Tensor, name)), raising=False)

    @contextlib.contextmanager
    def capture(self):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        yield graph
        graph.capture_end()

    def work(self, seconds):
        """Queue kernels that take so long."""
        self.free_at = max(self.free_at, self.now) + seconds

    def catch_up(self):
        self.stalled = False
        with torch._C._DisableTorchDispatch():
            for target, values in self._queued:
                target.copy_(values)
        self._queued = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, given = kwargs or {}, _tensors((args, kwargs))
        if given and not any(map(self._is_on_card, given)):
            result = function(*args, **kwargs)
            self._host.update(tensor.untyped_storage() for tensor in _tensors(result))
            return result
        if self.failure and not function.is_view:
            raise self.failure
        if function in _WAITS:
            self._note_wait(function)
        if function is aten.copy_.default and not self._is_on_card(args[0]):
            assert self._captured is None, "a copy to the host was captured"
            assert args[0].untyped_storage().data_ptr() not in self._pinned, "freeing this would call CUDA"
            if not (kwargs.get("non_blocking") or any(args[2:])):
                self._note_wait(function)
            if self.stalled:
                self._queued.append((args[0], args[1].clone()))
                return args[0]
        if self._captured is not None and not function.is_view:
            return self._capture(function, args, kwargs, given)
        result = function(*args, **kwargs)
        if not (function.is_view or function._schema.is_mutable) and _is_tracker_calling():
            for tensor in (each for each in _tensors(result) if not each.is_sparse):
                self._count(tensor.nbytes)
                weakref.finalize(tensor.untyped_storage(), self._count, -tensor.nbytes)
        return result

    def _capture(self, function, args, kwargs, given):
        """Nothing runs in a capture: arguments stay as they were, and results hold rubbish."""
        before = [tensor.clone() for tensor in given]
        result = function(*args, **kwargs)
        self._captured.append((function, args, kwargs, _tensors(result)))
        for tensor in _tensors(result):
            if tensor.is_floating_point():
                tensor.data.fill_(math.nan)
        for tensor, values in zip(given, before, strict=True):
            if not torch.allclose(tensor, values, 0, 0, equal_nan=True):
                tensor.data.copy_(values)
        return result

    def _count(self, size):
        self.tracker_bytes += size
        self.tracker_peak = max(self.tracker_peak, self.tracker_bytes)

    def _is_on_card(self, tensor):
        return tensor.is_sparse or tensor.untyped_storage() not in self._host

    def _is_claimed(self, tensor):
        """Only the tracker is told so, and only in the training's thread, so torch keeps its CPU code."""
        is_training = self in torch.utils._python_dispatch._get_current_dispatch_mode_stack()
        return is_training and _is_tracker_calling() and self._is_on_card(tensor)

    def _noting(self, method):
        def noted(tensor, *args, **kwargs):
            if self._is_claimed(tensor):
                self._note_wait(method)
            with torch._C._DisableTorchDispatch():
                return method(tensor, *args, **kwargs)

        return noted

    def _note_wait(self, call):
        if _is_tracker_calling():
            place = next(each for each in traceback.extract_stack()[::-1] if "/trackers/" in each.filename)
            self.waits.append(f"{call} at {place.filename}:{place.lineno}")


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_tracker_calling():
    """Whether the nearest caller that is neither torch's nor this file's is the tracker's own code."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("gradwatch.") and not module.endswith(_PASSING_ON):
            return True
        if module.startswith(("torch.optim", "torch.autograd")) or not module.startswith(("torch", __name__)):
            return False
        frame = frame.f_back
    return False
