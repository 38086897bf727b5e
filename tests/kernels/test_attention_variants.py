"""The rungs and peers of attention and of attention_backward. The shapes that reach each plan are an H100's."""

from itertools import product

import numpy as np
import pytest
from support import assert_correct, assert_sanitizer_clean, make_oracle, variants

SIZES = ("batch", "heads", "kv_heads", "queries", "keys", "dimension", "causal")
ALL = [*variants("attention"), *variants("attention_backward")]
CUDA = [*variants("attention", "cuda"), *variants("attention_backward", "cuda")]
OURS = [variant for variant in variants("attention") if not variant.values[0].peer]


def oracles(spec, *shapes, **more):
    return [make_oracle(spec.workload, "ragged", **dict(zip(SIZES, shape, strict=True)), **more) for shape in shapes]


def random_shapes(count):
    rng = np.random.default_rng(7)
    for _ in range(count):
        queries, keys = sorted(rng.integers(1, 700, 2).tolist())
        kv_heads, group = rng.integers(1, 4, 2).tolist()
        yield 1, kv_heads * group, kv_heads, queries, keys, int(rng.choice([64, 128])), bool(rng.integers(2))


@pytest.mark.parametrize("spec", ALL)
def test_right_on_edges_and_random_shapes(spec):
    edges = [
        (2, 2, None, 2, 2, 64, True),
        (1, 2, None, 128, 128, 128, True),
        (1, 1, None, 129, 257, 64, True),
        (2, 4, 2, 300, 7, 128, False),
        (2, 4, 1, 1, 100, 64, True),
    ]
    assert_correct(spec, oracles(spec, *edges, *random_shapes(4)))


@pytest.mark.parametrize("spec", OURS)
def test_right_on_one_key(spec):
    assert_correct(spec, oracles(spec, (1, 1, None, 1, 1, 64, True), (1, 2, None, 70, 1, 128, False)))


@pytest.mark.parametrize("spec", variants("attention", "c"))
def test_right_on_few_queries_whose_masks_end_in_different_tiles(spec):
    counts = (1, 2, 3, 4, 5, 8, 9, 34)
    assert_correct(spec, oracles(spec, *((1, 2, 1 + count % 2, count, 97, 64 << count % 2, True) for count in counts)))


@pytest.mark.parametrize("spec", variants("attention", "cuda"))
def test_right_with_more_jobs_than_sms_and_with_split_keys(spec):
    many = [(3, 47, None, 300, 333, 128, True), (5, 31, None, 390, 130, 64, False), (7, 100, 25, 5, 9, 64, True)]
    # In the last, the mask hides the whole of the last split from the first queries.
    split = [(1, 6, 3, 2, 9001, 128, True), (2, 70, None, 1, 1500, 64, False), (1, 1, None, 100, 1030, 128, True)]
    assert_correct(spec, oracles(spec, *many, *split, return_lse=True))


@pytest.mark.parametrize("spec", variants("attention_backward", "cuda"))
def test_gradients_are_right_however_the_blocks_share_them(spec):
    by_keys = [(1, 33, None, 700, 777, 64, True), (1, 40, None, 850, 900, 128, False)]
    whole_heads = [(2, 130, None, 197, 197, 64, False), (2, 126, 63, 150, 250, 128, True)]
    split_queries = [(1, 3, None, 2100, 77, 64, False), (1, 4, 1, 600, 600, 128, True)]
    assert_correct(spec, oracles(spec, *by_keys, *whole_heads, *split_queries))


@pytest.mark.parametrize("spec", CUDA)
def test_right_on_a_long_job(spec):
    # Only such a job gets the tallest tiles of `tensor_core` and `hopper`.
    assert_correct(spec, oracles(spec, (1, 36, 12, 2050, 2090, 64, False)))


def huge_logits(q, k, v, rng):
    return q * 300, k * 4000, v


def far_scales(q, k, v, rng):
    return q * 2.0**-70, k * 2.0**70, v * 2.0**-90


def a_scale_for_each_key(q, k, v, rng):
    return q, k, v * 2.0 ** rng.integers(-30, 30, (*v.shape[:3], 1))


def zero_rows(q, k, v, rng):
    return [array * (rng.random((*array.shape[:3], 1)) < 0.5) for array in (q, k, v)]


def one_sign(q, k, v, rng):
    return abs(q), -abs(k), v + 10


@pytest.mark.parametrize("spec", OURS)
def test_right_on_awkward_values(spec, tmp_path):
    shapes, rng = [(1, 4, 2, queries, 333, 64, True) for queries in (2, 150)], np.random.default_rng(0)
    wide = [] if spec.precision == "fp16" else [far_scales, a_scale_for_each_key]
    changed = []
    for change, shape in product([huge_logits, zero_rows, one_sign, *wide], shapes):
        (plain,) = oracles(spec, shape)
        files = {name: str(tmp_path / f"{name}{len(changed)}.npy") for name in "qkv"}
        for name, array in zip("qkv", change(*plain.inputs(0).values(), rng), strict=True):
            np.save(files[name], array.astype(np.float32))
        changed += oracles(spec, shape, **files)
    assert_correct(spec, changed)


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", CUDA)
def test_sanitizer_clean(spec, tool):
    # The first has more jobs than an H100 has SMs, and the others split their keys or their queries.
    shapes = [(1, 67, None, 130, 131, 64, True), (1, 2, 1, 3, 1100, 128, False), (1, 2, 1, 600, 70, 128, False)]
    assert_sanitizer_clean(spec, oracles(spec, *shapes), tool)
