"""Ask the user's framework about its own GPU memory. Nothing here imports one or initializes CUDA."""

import sys
from typing import Any


def cuda_uuids() -> list[str] | None:
    """Give the UUID behind each of PyTorch's device indices, once PyTorch has initialized CUDA itself."""
    cuda = _initialized_cuda()
    if cuda is None:
        return None
    cards = (cuda.get_device_properties(index) for index in range(cuda.device_count()))
    return [str(getattr(card, "uuid", "unknown")) for card in cards]


def framework_memory() -> dict[int, dict[str, float]]:
    """Give allocated and peak bytes for each GPU on which a framework of this process has held memory."""
    readings: dict[int, dict[str, float]] = {}
    for index, allocated, peak in (*_torch_memory(), *_tensorflow_memory()):
        if peak:
            reading = readings.setdefault(index, {"memory_allocated": 0.0, "memory_peak": 0.0})
            reading["memory_allocated"] += allocated
            reading["memory_peak"] += peak
    return readings


def _initialized_cuda() -> Any:
    # The user's thread may be half-way through importing the module.
    cuda = sys.modules.get("torch.cuda")
    initialized = getattr(cuda, "is_initialized", None)
    return cuda if initialized is not None and initialized() else None


def _torch_memory() -> list[tuple[int, int, int]]:
    cuda = _initialized_cuda()
    found = []
    for index in range(cuda.device_count() if cuda else 0):
        # `memory_allocated` and `max_memory_allocated` each flatten and sort all the statistics.
        totals = cuda.memory_stats_as_nested_dict(index).get("allocated_bytes", {}).get("all", {})
        found.append((index, totals.get("current", 0), totals.get("peak", 0)))
    return found


def _tensorflow_memory() -> list[tuple[int, int, int]]:
    # Every public query initializes TensorFlow's devices, after which the user could no longer set memory
    # growth or visible devices. So look first whether that has happened.
    module = sys.modules.get("tensorflow.python.eager.context")
    context = getattr(module, "_context", None)
    if context is None or not getattr(context, "_initialized", False):
        return []
    logical, physical = context.list_logical_devices("GPU"), context.get_visible_devices("GPU")
    if len(logical) != len(physical):
        return []  # cards split into logical devices, whose indices are no card's
    found = []
    for device, card in zip(logical, physical, strict=True):
        memory = context.get_memory_info(device.name)
        found.append((int(card.name.rpartition(":")[2]), memory["current"], memory["peak"]))
    return found
