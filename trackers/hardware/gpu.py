"""Read NVIDIA GPUs through NVML, under the indices that this process uses."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .allocators import cuda_uuids
from .visibility import visible_indices


@dataclass(frozen=True)
class _Device:
    handle: Any
    uuid: str
    slices: Mapping[str, Any]  # the handles of its MIG instances, by UUID


@dataclass(frozen=True)
class Gpu:
    """A device as the process sees it: a whole card, or one MIG instance of it."""

    card: Any
    memory: Any  # the handle that knows the memory: the instance's under MIG, else the card's


class Nvml:
    """An initialized NVML. A field that a device does not support is left out, never reported as 0."""

    def __init__(self, binding: Any) -> None:
        self._binding = binding
        count = self._ask("nvmlDeviceGetCount") or 0
        handles = (self._ask("nvmlDeviceGetHandleByIndex", index) for index in range(count))
        # A card that a container may not open is hidden from CUDA too, and so takes no index.
        self._devices = [self._describe(handle) for handle in handles if handle is not None]

    def visible(self) -> dict[int, Gpu]:
        """Give the GPUs that the process can use, by its own index for each."""
        uuids = [device.uuid for device in self._devices]
        slices = {uuid: at for at, device in enumerate(self._devices) for uuid in device.slices}
        found = visible_indices(uuids, slices, os.environ.get("CUDA_VISIBLE_DEVICES"), cuda_uuids())
        gpus = {}
        for index, (at, instance) in found.items():
            device = self._devices[at]
            gpus[index] = Gpu(device.handle, device.slices[instance] if instance else device.handle)
        return gpus

    def read(self, gpu: Gpu) -> dict[str, float]:
        """Take one reading, in percent, bytes, degrees Celsius and watts."""
        reading = {}
        if (rates := self._ask("nvmlDeviceGetUtilizationRates", gpu.card)) is not None:
            reading["utilization"] = float(rates.gpu)
        if (memory := self._ask("nvmlDeviceGetMemoryInfo", gpu.memory)) is not None:
            reading |= {"memory_used": float(memory.used), "memory_total": float(memory.total)}
        if (degrees := self._temperature(gpu.card)) is not None:
            reading["temperature"] = float(degrees)
        if (milliwatts := self._ask("nvmlDeviceGetPowerUsage", gpu.card)) is not None:
            reading["power"] = milliwatts / 1000
        return reading

    def describe(self) -> dict[str, Any]:
        """Name the visible GPUs and the driver."""
        names = [self._ask("nvmlDeviceGetName", gpu.card) or "unknown" for gpu in self.visible().values()]
        found = {"gpus": names, "driver": self._ask("nvmlSystemGetDriverVersion")}
        return {key: value for key, value in found.items() if value}

    def _temperature(self, card: Any) -> Any:
        # Newer drivers deprecate the first call, and older ones lack the second.
        sensor = self._binding.NVML_TEMPERATURE_GPU
        degrees = self._ask("nvmlDeviceGetTemperature", card, sensor)
        return self._ask("nvmlDeviceGetTemperatureV", card, sensor) if degrees is None else degrees

    def _describe(self, handle: Any) -> _Device:
        count = self._ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0
        instances: Sequence[Any] = [
            self._ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, index) for index in range(count)
        ]
        slices = {self._uuid(instance): instance for instance in instances if instance is not None}
        return _Device(handle, self._uuid(handle), slices)

    def _uuid(self, handle: Any) -> str:
        return str(self._ask("nvmlDeviceGetUUID", handle) or "")

    def _ask(self, function: str, *arguments: Any) -> Any:
        call: Callable[..., Any] | None = getattr(self._binding, function, None)
        try:
            return call(*arguments) if call else None
        except (self._binding.NVMLError, UnicodeDecodeError):  # WSL drivers have returned garbled names
            return None


_lock = threading.Lock()
_by_process: dict[int, Nvml | None] = {}


def load_nvml() -> Nvml | None:
    """Give NVML, or None without a driver. A forked child cannot use its parent's, so it gets its own."""
    pid = os.getpid()
    if pid not in _by_process:
        with _lock:
            if pid not in _by_process:
                _by_process[pid] = _initialize()
    return _by_process[pid]


def describe_gpus() -> dict[str, Any]:
    """Name the GPUs that this process can use, and their driver; empty where there are none."""
    nvml = load_nvml()
    return nvml.describe() if nvml else {}


def _initialize() -> Nvml | None:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return Nvml(pynvml)
