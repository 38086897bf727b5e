"""A device's roofs: the best rates that anything in a run reached on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernel_ladder.report.rows import Row
from kernel_ladder.spec.precision import PRECISIONS, satisfies

CEILING_TEST = "the ceiling test"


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
            source = f"{row.workload}/{row.name} on {row.result.case}"
            bandwidths.append(Roof((row.result.bytes or 0) / row.ms / 1e6, source))
            rates.setdefault(row.precision, []).append(Roof(row.gflops, source))
            for name, rate in row.facts.get("ceilings", {}).items():
                if name == "copy_gb_s":
                    bandwidths.append(Roof(rate, CEILING_TEST))
                elif name.endswith("_gflops"):
                    rates.setdefault(name.removesuffix("_gflops"), []).append(Roof(rate, CEILING_TEST))
    # Arithmetic in one floating-point class serves the looser ones too. Whole numbers have units of their own.
    roofs = {}
    for wanted in PRECISIONS:
        serving = [name for name in rates if name in PRECISIONS and name != "exact" and satisfies(name, wanted)]
        if found := [roof for name in {wanted, *serving} for roof in rates.get(name, [])]:
            roofs[wanted] = max(found)
    return Roofs(max(bandwidths), roofs)
