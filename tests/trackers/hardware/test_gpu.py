import json
import os
import subprocess
import sys
import types

import pytest
from support.nvml import stub_environment

import gradwatch
from gradwatch.trackers.hardware.allocators import cuda_uuids, framework_memory
from gradwatch.trackers.hardware.visibility import visible_indices

SHORT_RUN = "import gradwatch; gradwatch.start().finish()"
GIB = 2**30


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    return stub_environment(tmp_path_factory.mktemp("nvml"))


def run_program(program, variables):
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def gpu_readings():
    (run,) = gradwatch.open().runs()
    return {name: each.last for name, each in run.summary().items() if name.startswith("gpu/")}


def test_the_real_binding_reads_every_card_and_leaves_out_unsupported_fields(stub):
    assert run_program(SHORT_RUN, stub | {"CUDA_VISIBLE_DEVICES": None}).stderr == ""
    readings = gpu_readings()
    assert {name: value for name, value in readings.items() if not name.startswith("gpu/2/")} == {
        "gpu/0/utilization": 10,
        "gpu/0/memory_used": 4 * GIB,
        "gpu/0/memory_total": 80 * GIB,
        "gpu/0/temperature": 61,
        "gpu/0/power": 100.5,
        "gpu/1/memory_used": 8 * GIB,
        "gpu/1/memory_total": 80 * GIB,
        "gpu/1/temperature": 62,
    }
    assert readings["gpu/2/utilization"] == 30
    hardware = gradwatch.open().runs()[0].attempts()[0].environment["hardware"]
    assert (hardware["gpus"], hardware["driver"]) == (["Stub 0", "Stub 1", "Stub 2"], "999.1")


def test_cards_take_the_indices_that_the_process_uses(stub):
    run_program(SHORT_RUN, stub | {"CUDA_VISIBLE_DEVICES": "MIG-ffff,GPU-abc0"})
    readings = gpu_readings()
    assert (readings["gpu/0/temperature"], readings["gpu/1/temperature"]) == (63, 61)
    assert readings["gpu/0/memory_used"] == 28 * GIB  # the instance's, not its card's
    assert "gpu/2/temperature" not in readings


@pytest.mark.parametrize("variables", [{"CUDA_VISIBLE_DEVICES": ""}, {"STUB_NO_DRIVER": "1"}])
def test_without_a_gpu_or_a_driver_there_are_no_series_and_no_noise(stub, variables):
    done = run_program(SHORT_RUN, stub | variables)
    assert (done.stdout, done.stderr, gpu_readings()) == ("", "", {})


def test_nvml_is_initialized_lazily_and_once_for_each_process(stub):
    program = """
import json, os, sys
from gradwatch.trackers.hardware.gpu import load_nvml
def memory():
    nvml = load_nvml()
    print(nvml.read(nvml.visible()[0]).get("memory_used"), flush=True)
print("imported", file=sys.stderr, flush=True)
memory(), memory()
if os.fork() == 0:
    memory()
    os._exit(0)
os.wait()
"""
    done = run_program(program, stub | {"STUB_REPORT_INIT": "1"})
    assert done.stderr.split() == ["imported", "init", "init"]
    assert [json.loads(line) for line in done.stdout.split()] == [4 * GIB] * 3


def test_once_cuda_is_up_cards_are_matched_by_uuid_and_the_allocator_is_read(stub):
    program = """
import sys, types
cuda = sys.modules["torch.cuda"] = types.ModuleType("torch.cuda")
cuda.is_initialized = lambda: True
cuda.device_count = lambda: 2
cuda.get_device_properties = lambda index: types.SimpleNamespace(uuid=["abc2-0", "abc0-0"][index])
statistics = [{}, {"allocated_bytes": {"all": {"current": 5, "peak": 9}}}]
cuda.memory_stats_as_nested_dict = statistics.__getitem__
"""
    run_program(program + SHORT_RUN, stub | {"CUDA_VISIBLE_DEVICES": None})
    readings = gpu_readings()
    assert (readings["gpu/0/temperature"], readings["gpu/1/temperature"]) == (63, 61)
    assert (readings["gpu/1/memory_allocated"], readings["gpu/1/memory_peak"]) == (5, 9)
    assert "gpu/0/memory_allocated" not in readings and "gpu/2/temperature" not in readings


def test_cuda_is_never_initialized_by_the_tracker(monkeypatch):
    # Any other call on this stand-in would raise.
    monkeypatch.setitem(sys.modules, "torch.cuda", types.SimpleNamespace(is_initialized=lambda: False))
    assert cuda_uuids() is None and framework_memory() == {}


def test_tensorflows_allocator_is_read_under_the_cards_own_index(monkeypatch):
    context = types.SimpleNamespace(
        _initialized=True,
        list_logical_devices=lambda kind: [types.SimpleNamespace(name="/device:GPU:0")],
        get_visible_devices=lambda kind: [types.SimpleNamespace(name="/physical_device:GPU:1")],
        get_memory_info={"/device:GPU:0": {"current": 3, "peak": 4}}.get,
    )
    monkeypatch.setitem(
        sys.modules, "tensorflow.python.eager.context", types.SimpleNamespace(_context=context)
    )
    assert framework_memory() == {1: {"memory_allocated": 3, "memory_peak": 4}}


def test_sampling_leaves_tensorflows_devices_open_to_configuration():
    program = f"""
import tensorflow as tf
from tensorflow.python.eager import context
(cpu,) = tf.config.list_physical_devices("CPU")
{SHORT_RUN}
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
assert len(tf.config.list_logical_devices("CPU")) == 2
assert context._context._initialized and callable(context._context.get_memory_info)
{SHORT_RUN}
"""
    assert "gradwatch" not in run_program(program, {}).stderr


@pytest.mark.parametrize(
    ("variable", "cards"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("2, 0", [2, 0]),
        ("1,7,0", [1]),
        ("0,-1,1", [0]),
        ("0,none,1", [0]),
        ("1,1", []),
        ("GPU-b,GPU-aa", [2, 0]),
        ("GPU-a", []),  # two cards start so
        ("MIG-c", [1]),
        ("MIG-GPU-ab/1/0", [1]),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(variable, cards):
    found = visible_indices(["GPU-aa", "GPU-ab", "GPU-b"], {"MIG-c": 1}, variable, None)
    assert {index: card for index, (card, _) in found.items()} == dict(enumerate(cards))


@pytest.mark.gpu
def test_a_real_gpu_shows_its_readings_and_pytorchs_memory():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    with gradwatch.start():
        held = torch.ones(2**26, device="cuda")
        torch.cuda.synchronize()
    readings = gpu_readings()
    assert readings["gpu/0/memory_allocated"] == torch.cuda.memory_allocated(0) >= held.nbytes
    assert readings["gpu/0/memory_peak"] == torch.cuda.max_memory_allocated(0)
    assert held.nbytes <= readings["gpu/0/memory_used"] <= readings["gpu/0/memory_total"]
