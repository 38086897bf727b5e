"""Cards and drivers that we do not have, through a stand-in for the driver."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
from stand_in_driver import Card, plug_in, plug_in_nvml
from support import needs_nvcc, quick_config

from kernel_ladder.backends import cuda, extras
from kernel_ladder.backends.cuda import cards, nvcc
from kernel_ladder.backends.cuda.cards import RATES, physical_limits
from kernel_ladder.backends.device import with_cause
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.workload.precision import PRECISIONS, satisfies

H100 = {"name": "NVIDIA H100", "capability": (9, 0), "shared_bytes": 227 << 10}


def open_card(monkeypatch, card, backend="numpy", **changes):
    plug_in(monkeypatch, card)
    from kernel_ladder.backends.cuda.gpu import GpuDevice

    device = GpuDevice(SimpleNamespace(backend=backend, pinned=True), quick_config(**changes))
    device.build()
    return device


def test_a_library_is_timed_without_nvcc_or_pycuda(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(nvcc, "nvcc_version", lambda: None)
    device = open_card(monkeypatch, Card())
    cuda.require_library("numpy", "NumPy")
    with pytest.raises(Unsupported, match="nvcc was not found"):
        cuda.require_gpu()
    buffer = device.allocate("x", "input", (1_000_000,), "uint8")
    assert device.time(buffer.upload, hold=True) == pytest.approx(0.1)
    assert set(device.ceilings()) == {"copy_gb_s", "upload_gb_s", "download_gb_s"}


def test_the_hold_is_released_once_the_work_is_queued_or_has_failed(monkeypatch):
    device = open_card(monkeypatch, Card())
    flag, seen = ctypes.c_uint32.from_address(device._instruments._flag), []
    device.time(lambda: seen.append(flag.value), hold=True)
    assert (seen, flag.value) == ([0], 1)
    with pytest.raises(ZeroDivisionError):
        device.time(lambda: 1 / 0, hold=True)
    assert flag.value == 1


def test_a_card_that_understates_its_bandwidth_gets_its_true_limit(monkeypatch):
    orin = Card("Orin", (8, 7), multiprocessors=16, clock_khz=1_300_000, memory_clock_khz=800_000, true_gb_s=170)
    limits = open_card(monkeypatch, orin).facts()["limits"]
    assert limits["gb_s"] == pytest.approx(204.8)
    assert limits["gflops"]["exact"] == pytest.approx(85e3, rel=0.01)  # the data sheet's dense int8 rate


def test_a_card_that_is_truthful_keeps_its_limit(monkeypatch):
    limits = open_card(monkeypatch, Card()).facts()["limits"]
    assert (limits["gb_s"], limits["gflops"]["fp16"]) == pytest.approx((320, 65e3), rel=0.01)


@pytest.mark.parametrize("capability", RATES)
def test_no_class_has_a_lower_limit_than_one_that_satisfies_it(capability):
    gflops = physical_limits(capability, 100, 1500, 1000, 1 << 20)["gflops"]
    assert set(gflops) == set(PRECISIONS)
    floats = set(PRECISIONS) - {"exact"}
    assert all(gflops[wanted] >= gflops[kept] for wanted in floats for kept in floats if satisfies(kept, wanted))


def test_an_fp32_product_made_of_three_fp16_ones_is_within_the_limit():
    gflops = physical_limits((9, 0), 132, 1980, 3352, 50 << 20)["gflops"]
    assert gflops["fp16"] / 3 < gflops["fp32"] < gflops["fp16"]


def test_an_unknown_card_has_no_arithmetic_limit():
    assert physical_limits((99, 0), 100, 1500, 1000, 1 << 20, {"fp32_gflops": 1e4})["gflops"] == {}


@needs_nvcc
def test_a_build_for_an_older_card_has_its_limits_and_says_so(monkeypatch):
    device = open_card(monkeypatch, Card(**H100), "cuda", build_capability="7.5")
    assert (device.name, device.capability, device.max_shared_bytes) == ("NVIDIA H100 (built for 7.5)", (7, 5), 65536)
    assert (device.facts()["capability"], device.facts()["built_for"]) == ("9.0", "7.5")
    assert "-gencode=arch=compute_75,code=compute_75" in device.target.gencode()


@needs_nvcc
@pytest.mark.parametrize(("backend", "capability"), [("numpy", "7.5"), ("cuda", "9.0")])
def test_what_is_built_for_the_card_itself_keeps_its_name(monkeypatch, backend, capability):
    device = open_card(monkeypatch, Card(**H100), backend, build_capability=capability)
    assert device.name == "NVIDIA H100"
    assert "built_for" not in device.facts()


def test_running_out_of_memory_is_a_skip_that_gives_the_size(monkeypatch):
    device = open_card(monkeypatch, Card(free_bytes=100_000_000))
    with pytest.raises(Unsupported, match=r"x needs 4\.0 GB"):
        device.allocate("x", "scratch", (10**9,), "float32")
    with pytest.raises(Unsupported, match=r"no room for 0\.1 GB"):  # It fits, but its guards do not.
        device.allocate("x", "scratch", (100_000_000,), "uint8")


@pytest.mark.parametrize(
    ("said", "size"),
    [
        ("CUDA out of memory. Tried to allocate 20.00 GiB. GPU 0 has a total capacity of 14.74 GiB", "20.00 GiB"),
        ("Out of memory allocating 8,000,000,000 bytes (allocated so far: 0 bytes).", "8,000,000,000 bytes"),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 37.25GiB.", "37.25GiB"),
    ],
)
def test_a_library_that_runs_out_of_memory_is_skipped(said, size):
    skip = with_cause(RuntimeError(said))
    assert isinstance(skip, Unsupported)
    assert size in str(skip)


def test_other_errors_stay_failures():
    for error in (RuntimeError("shapes cannot be multiplied"), VariantError("out of memory")):
        assert with_cause(error).cause == "error"


def test_a_gpu_that_may_not_be_opened_hides_no_other(monkeypatch):
    plug_in_nvml(monkeypatch, pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION), Card())
    assert cards.inventory()["gpus"] == ["Tesla T4"]
    assert cards.gpu_conditions(None) == {"other_processes": 1}


def test_a_gpu_whose_name_is_no_text_is_still_found(monkeypatch):
    plug_in_nvml(monkeypatch, Card(name=UnicodeDecodeError("utf-8", b"\xf8", 0, 1, "invalid start byte")))
    assert cards.inventory()["gpus"] == ["NVIDIA GPU"]


@pytest.mark.parametrize(
    ("card", "extra"),
    [(Card(), "jax"), (Card(driver=12040), "jax-cuda12"), (Card("GTX 1080", (6, 1)), "jax-cuda12")],
)
def test_the_remedy_names_the_extra_that_suits_the_driver_and_the_card(monkeypatch, card, extra):
    plug_in_nvml(monkeypatch, card)
    with pytest.raises(Unsupported, match=rf"pip install 'kernel-ladder\[{extra}\]'"):
        extras.require_extra("no_such.module", "JAX", "jax")


def test_bindings_that_are_newer_than_the_driver_are_a_skip(monkeypatch):
    plug_in(monkeypatch, Card(driver=12020))
    from kernel_ladder.backends.cuda.driver import bindings, open_card

    monkeypatch.setattr(bindings, "CUDA_VERSION", 13000)
    with pytest.raises(Unsupported, match=r"driver for 12\.2.*\[gpu-cuda12\]"):
        open_card()


def test_a_timeline_has_each_copy_on_its_stream(monkeypatch):
    device = open_card(monkeypatch, Card())
    given, result = (device.allocate(role, role, (4, 250_000), np.float32) for role in ("input", "output"))

    def work():
        given.upload()
        with device.on(SimpleNamespace(handle=77)):
            result.download(0, 2)

    assert [list(span.values()) for span in device.timeline(work)] == [
        [0, "upload", "input", pytest.approx(0), pytest.approx(0.4)],
        [1, "download", "output", pytest.approx(0.4), pytest.approx(0.6)],
    ]
