"""A device's roofs: the best rates that anything in a run reached on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from kernel_ladder.report.rows import Row

CEILING_TEST = "the ceiling test"
FLOAT_PRECISIONS = ("fp32", "tf32", "fp16")


@dataclass(frozen=True, order=True)
class Roof:
    rate: float
    source: str


@dataclass(frozen=True)
class Roofs:
    gb_s: Roof
    gflops: dict[str, Roof]  # by precision


def measured_roofs(rows: Sequence[Row], device: str) -> Roofs:
    """A library can beat the harness's own test of a ceiling, and the roof is then the library's rate."""
    bandwidths: list[Roof] = []
    rates: dict[str, list[Roof]] = {}
    for row in rows:
        if row.ok and row.result.device == device:
            source = f"{row.record.workload}/{row.name} on {row.result.case}"
            bandwidths.append(Roof((row.result.bytes or 0) / row.ms / 1e6, source))
            rates.setdefault(row.record.precision, []).append(Roof(row.gflops, source))
            for name, rate in row.facts.get("ceilings", {}).items():
                if name == "copy_gb_s":
                    bandwidths.append(Roof(rate, CEILING_TEST))
                elif name.endswith("_gflops"):
                    rates.setdefault(name.removesuffix("_gflops"), []).append(Roof(rate, CEILING_TEST))
    for better, lower in pairwise(FLOAT_PRECISIONS):  # Arithmetic in one precision serves the lower ones too.
        rates[lower] = rates.get(lower, []) + rates.get(better, [])
    return Roofs(max(bandwidths), {precision: max(found) for precision, found in rates.items() if found})
