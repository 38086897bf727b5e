"""A GPU's physical limits, from its own attributes and its architecture's rates."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Rates(NamedTuple):
    """Dense FLOP a cycle on one multiprocessor, each on the fastest unit that has the type."""

    fp64: int
    fp32: int
    fp16: int
    int8: int  # or fp8, where that is faster


# Where cards of one capability differ, the fastest is listed, so that a limit is never too low.
RATES = {
    (6, 0): Rates(64, 128, 256, 128),
    (6, 1): Rates(8, 256, 256, 1024),
    (7, 0): Rates(64, 128, 1024, 512),
    (7, 2): Rates(4, 128, 1024, 2048),
    (7, 5): Rates(4, 128, 1024, 2048),
    (8, 0): Rates(128, 128, 2048, 4096),
    (8, 6): Rates(4, 256, 1024, 2048),
    (8, 7): Rates(4, 256, 2048, 4096),
    (8, 9): Rates(4, 256, 1024, 2048),
    (9, 0): Rates(256, 256, 4096, 8192),
    (10, 0): Rates(128, 256, 8192, 16384),
    (10, 1): Rates(4, 256, 8192, 16384),
    (10, 3): Rates(4, 256, 8192, 16384),
    (11, 0): Rates(4, 256, 8192, 16384),
    (12, 0): Rates(4, 256, 1024, 2048),
    (12, 1): Rates(4, 256, 1024, 2048),
}
# The fewest narrow products that can stand in for one wide product. For fp32, one of the fp16 high parts, and two
# cross terms in 8 bits at twice the rate. For fp64, an 8-bit residue for every 8 of the product's 106 bits.
FP16_PRODUCTS_IN_FP32, INT8_PRODUCTS_IN_FP64 = 2, 13


def class_rates(rates: Rates) -> dict[str, float]:
    """For each precision class, the fastest arithmetic that could keep its promise. Scaling gives fp16 any range."""
    narrow = max(rates.fp32, rates.fp16)
    return {
        "fp64": max(rates.fp64, rates.int8 / INT8_PRODUCTS_IN_FP64),
        "fp32": max(rates.fp32, rates.fp16 / FP16_PRODUCTS_IN_FP32),
        "tf32": narrow,
        "fp16": narrow,
        "bf16": narrow,
        "exact": max(narrow, rates.int8),
    }


def physical_limits(
    capability: tuple[int, int],
    multiprocessors: int,
    clock_mhz: float,
    gb_s: float,
    cache_bytes: int,
    measured: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """An architecture that is not listed gets a limit on bandwidth alone. No limit is below a `measured` rate."""
    measured = measured or {}
    rates = class_rates(RATES[capability]) if capability in RATES else {}
    gflops = {
        precision: _at_least(rate * multiprocessors * clock_mhz / 1e3, measured.get(f"{precision}_gflops", 0))
        for precision, rate in rates.items()
    }
    moved = max(measured.get(name, 0) for name in ("read_gb_s", "copy_gb_s"))
    return {"gb_s": _at_least(gb_s, moved), "cache_bytes": cache_bytes, "gflops": gflops}


def _at_least(limit: float, measured: float) -> float:
    """Where a card understates itself, as Jetson Orin does its memory's clock, it is by a power of two."""
    while 0 < limit < measured:
        limit *= 2
    return limit
