from dataclasses import dataclass

import numpy as np
import pytest
from kernel_ladder.shipped.gemm.workload import ROUNDOFF, Gemm
from support import assert_correct, assert_sanitizer_clean, make_case, make_oracle, quick_config, variants

import kernel_ladder as kl
from kernel_ladder.workload.oracle import Oracle

TUNED = [one for one in variants("gemm", "cuda") if one.values[0].name.startswith(("hopper", "ampere"))]
# The least and the most of m, n and k.
FAMILIES = {
    "squares": ((300, 2200),) * 3,
    "few rows": ((1, 300), (1000, 9000), (1000, 5000)),
    "long k": ((30, 800), (30, 520), (8000, 40000)),
    "layers": ((3000, 20000), (60, 1100), (200, 1000)),
    "short k": ((1500, 4200), (1500, 4200), (8, 260)),
}


def gemm(batch, m, n, k):
    return make_oracle("gemm", "ragged", batch=batch, m=m, n=n, k=k)


def declined_by(spec):
    if spec.name == "jax":
        return lambda oracle: 1 in (oracle.workload.rows, oracle.workload.n)
    return lambda oracle: spec.name == "split_k" and (oracle.workload.rows > 64 or oracle.workload.n > 256)


@pytest.mark.parametrize("spec", variants("gemm"))
def test_right_on_edges_and_random_shapes(spec):
    edges = [(1, 1, 1, 1), (1, 1, 1, 3001), (2, 5, 1, 70), (1, 128, 256, 64), (1, 257, 264, 330), (3, 50, 72, 17)]
    rng = np.random.default_rng(7)
    others = [(int(rng.integers(1, 4)), *rng.integers(1, 200, 3).tolist()) for _ in range(4)]
    assert_correct(spec, [gemm(*sizes) for sizes in edges + others], declines=declined_by(spec))


@pytest.mark.parametrize("spec", variants("gemm", "cuda"))
def test_right_with_more_tiles_than_sms(spec):
    # A persistent block then takes several tiles, and the last band of them is short. The others are split along k.
    shapes = (3, 1571, 2056, 200), (1, 40001, 99, 450), (2, 3, 7, 50001), (1, 1, 260, 9001), (3, 1, 4100, 700)
    shapes += (1, 1, 1001, 3000), (2, 2, 50257, 70), (1, 13, 3001, 1001)  # a ragged b that few rows read as it lies
    # Large operands. The last k-tile is so short that its rows' scales differ, and scattered stores follow it.
    shapes += (1, 4309, 2051, 323), (1, 9001, 1283, 67)
    assert_correct(spec, [gemm(*sizes) for sizes in shapes], declines=declined_by(spec))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spec", TUNED)
def test_right_across_a_family(spec, family):
    rng, (least, most) = np.random.default_rng(list(family.encode())), np.log(FAMILIES[family]).T
    # Rows that TMA takes at full speed, that it only just takes, and that it cannot take.
    shapes = [np.ceil(np.exp(rng.uniform(least, most)) / step) * step for step in ((1, 64, 64), (1, 8, 8), 1)]
    assert_correct(spec, [gemm(1, *sizes.astype(int).tolist()) for sizes in shapes])


def powers_of_two(rng, widest, *shape):
    return 2.0 ** rng.integers(-widest, widest + 1, shape)


def opposed_along_k(rng, a, b):
    scales = powers_of_two(rng, 50, len(b))
    return a * scales, b / scales[:, None]


def with_infinities(rng, a, b):
    a[0, 3, 5], b[70, 9] = np.inf, -np.inf
    a[0, 3, 70], b[5, 9] = 1e-30, -1e-30  # Where the two meet they agree in sign, and each has a tiny factor.
    return a, b


RANGES = {
    "opposed along k": opposed_along_k,
    "each its own": lambda rng, a, b: (a * powers_of_two(rng, 40, *a.shape), b * powers_of_two(rng, 40, *b.shape)),
    "identity": lambda rng, a, b: (np.eye(*a.shape[1:])[None], b * powers_of_two(rng, 30, *b.shape)),
    "largest": lambda rng, a, b: (a * 3e38, b * 1e-37),
    "subnormal": lambda rng, a, b: (a * 1e-41, b * 1e30),
    "one sign": lambda rng, a, b: (abs(a), abs(b)),
    "infinities": with_infinities,
}


@dataclass(frozen=True, kw_only=True)
class Awkward(Gemm):
    """Held to fp32's own bound, which is a share of the sum of the products' sizes."""

    kind: str

    def variant_shape(self):
        return {"batch": 1, "m": self.m, "n": self.n, "k": self.k}

    def inputs(self, rng):
        a, b = RANGES[self.kind](rng, *super().inputs(rng).values())
        return {"a": a.astype(np.float32), "b": b.astype(np.float32)}

    def check(self, outcome):
        a, b = (np.nan_to_num(abs(outcome.inputs[name]), posinf=0).astype(np.float64) for name in "ab")
        return kl.compare("output", outcome.outputs["output"], outcome.expected["output"], 16 * ROUNDOFF, a @ b)


@pytest.mark.parametrize("spec", [one for one in TUNED if one.values[0].precision == "fp32"])
def test_splitting_keeps_the_range_and_accuracy_of_fp32(spec):
    shapes = {"m": 40, "n": 4100, "k": 130}, {"m": 4100, "n": 40, "k": 130}  # Each operand is the larger once.
    shapes += ({"m": 2050, "n": 2100, "k": 130},)  # Both are split beforehand.
    parts = [Awkward(**shape, kind=kind) for shape in shapes for kind in RANGES]
    assert_correct(spec, [Oracle(make_case("gemm"), quick_config(), part=part) for part in parts])


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("gemm", "cuda"))
def test_sanitizer_clean(spec, tool):
    # racecheck is slow, so it gets few tiles, just deep enough to use a buffer in shared memory twice.
    defines = {"TILE_N": 256, "TILE_K": 32, "STAGES": 1, **spec.defines}
    oracles = [gemm(1, 5, defines["TILE_N"] - 8, defines["STAGES"] * defines["TILE_K"] + 1)]
    if tool == "memcheck" and spec.name != "split_k":
        oracles += [gemm(2, 67, 35, 21), gemm(1, 1, 36, 1100), gemm(1, 70, 136, 9000), gemm(1, 2900, 1500, 72)]
    if spec.name.startswith("hopper"):
        oracles += [gemm(1, 11, 131, 200)]
    if "SPLIT_B" in defines:
        oracles += [gemm(1, 2050, 2049, 72)]
    assert_sanitizer_clean(spec, oracles, tool)
