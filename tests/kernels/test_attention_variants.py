import numpy as np
import pytest
from support import assert_correct, assert_sanitizer_clean, make_oracle, variants

OURS = [variant for variant in variants("attention") if not variant.values[0].peer]


def oracle(*values):
    names = ("batch", "heads", "queries", "keys", "dimension", "causal")
    return make_oracle("attention", "ragged", **dict(zip(names, values, strict=True)))


def random_tasks(count):
    rng = np.random.default_rng(7)
    for _ in range(count):
        queries, keys = sorted(rng.integers(1, 700, 2).tolist())
        yield oracle(1, int(rng.integers(1, 4)), queries, keys, int(rng.choice([64, 128])), bool(rng.integers(2)))


@pytest.mark.parametrize("spec", variants("attention"))
def test_right_on_edges_and_random_shapes(spec):
    edges = [
        (2, 2, 1, 2, 64, True),
        (1, 2, 128, 128, 128, True),
        (1, 1, 129, 257, 64, True),
        (2, 1, 300, 7, 128, False),
    ]
    assert_correct(spec, [*(oracle(*values) for values in edges), *random_tasks(4)])


@pytest.mark.parametrize("spec", OURS)
def test_right_on_one_key(spec):
    assert_correct(spec, [oracle(1, 1, 1, 1, 64, True), oracle(1, 2, 70, 1, 128, False)])


@pytest.mark.parametrize("spec", variants("attention", "c"))
def test_right_on_few_queries_whose_masks_end_in_different_tiles(spec):
    assert_correct(spec, [oracle(1, 2, queries, 129, 64 << queries % 2, True) for queries in (1, 2, 3, 4, 5, 8, 9, 34)])


@pytest.mark.parametrize("spec", variants("attention", "cuda"))
def test_right_with_more_jobs_than_multiprocessors_and_with_split_keys(spec):
    many = [(3, 47, 300, 333, 128, True), (5, 31, 390, 130, 64, False), (7, 100, 5, 9, 64, True)]
    # In the last, the mask hides the whole of the last split from the first queries.
    split = [(1, 3, 2, 9001, 128, False), (2, 70, 1, 4000, 64, False), (1, 1, 100, 1030, 128, True)]
    assert_correct(spec, [oracle(*values) for values in many + split])


@pytest.mark.parametrize("spec", variants("attention", "cuda"))
def test_right_on_a_long_job(spec):
    # Only such a job gets the tallest tiles of `tensor_core` and `hopper`.
    assert_correct(spec, [oracle(1, 67, 2050, 2090, 64, False)])


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("attention", "cuda"))
def test_sanitizer_clean(spec, tool):
    # The first has more jobs than an H100 has multiprocessors, and the second splits its keys.
    oracles = [oracle(1, 67, 130, 131, 64, True), oracle(1, 1, 3, 1100, 128, False)]
    assert_sanitizer_clean(spec, oracles, tool)
