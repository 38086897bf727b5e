"""A GPU's physical limits, from its own attributes and its architecture's rates."""

from typing import Any

# Dense FLOP a cycle on one multiprocessor: (fp32, tf32, fp16, 8-bit integer). Where cards of one
# capability differ, the fastest is listed, so that a limit is never too low.
RATES = {
    (7, 0): (128, 1024, 1024, 512),
    (7, 5): (128, 1024, 1024, 2048),
    (8, 0): (128, 1024, 2048, 4096),
    (8, 6): (256, 512, 1024, 2048),
    (8, 9): (256, 512, 1024, 2048),
    (9, 0): (256, 2048, 4096, 8192),
}


def physical_limits(
    capability: tuple[int, int], multiprocessors: int, clock_mhz: float, gb_s: float, cache_bytes: int
) -> dict[str, Any]:
    """An architecture that is not listed gets a limit on bandwidth alone."""
    rates = dict(zip(("fp32", "tf32", "fp16", "exact"), RATES.get(capability, ()), strict=False))
    gflops = {precision: rate * multiprocessors * clock_mhz / 1e3 for precision, rate in rates.items()}
    return {"gb_s": gb_s, "cache_bytes": cache_bytes, "gflops": gflops}
