"""The held clock on a real GPU. scripts/timer_against_ncu.py measures its accuracy."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import quick_config

from kernel_ladder.backends import libraries
from kernel_ladder.errors import Unsupported
from kernel_ladder.variant.spec import VariantSpec

pytestmark = pytest.mark.gpu
SPEC = VariantSpec("", "any", Path(), "numpy", "fp32", pinned=True)
COUNT = 1 << 26


@pytest.fixture(scope="module")
def device():
    from kernel_ladder.backends.cuda.gpu import GpuDevice

    opened = GpuDevice(SPEC, quick_config())
    opened.build()
    yield opened
    opened.release()


@pytest.mark.parametrize("habit", ["synchronises", "allocates", "fills the queue"])
def test_work_that_waits_for_the_gpu_ends_the_hold_and_is_timed(device, habit):
    buffer, small = (device.allocate("x", "scratch", (count,), "float32") for count in (COUNT, 1))
    steps = {
        "synchronises": device.synchronize,
        "allocates": lambda: device.allocate("y", "scratch", (COUNT,), "uint8"),
        "fills the queue": lambda: [small.fill(0) for _ in range(5000)],
    }
    least_ms = (buffer.nbytes - device.cache_bytes) / device.facts()["limits"]["gb_s"] / 1e6
    assert least_ms < device.time(lambda: (steps[habit](), buffer.fill(0)), hold=True) < 10_000


def test_the_clock_sees_the_work_that_jax_queues():
    try:
        device = libraries.open_device(replace(SPEC, backend="jax"), quick_config())
        device.build()
    except Unsupported as error:
        pytest.skip(str(error))
    given, result = (device.allocate(role, role, (COUNT,), "float32") for role in ("input", "output"))

    def double():
        result.array = given.array * 2

    double()
    device.synchronize()
    least_ms = (2 * given.nbytes - device.cache_bytes) / device.facts()["limits"]["gb_s"] / 1e6
    assert min(device.time(double, hold=True) for _ in range(20)) > least_ms
