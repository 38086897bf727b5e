from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import pytest
from kernel_ladder.shipped.conv.hopper.tiles import choose_tiles
from kernel_ladder.shipped.conv.hopper_sparse.fours import EMPTY, deal_fours
from kernel_ladder.shipped.conv.hopper_sparse.packing import GAP_BITS, encode
from kernel_ladder.shipped.conv.workload import Conv
from kernel_ladder.shipped.conv.workload.generate import random_slices
from support import assert_correct, assert_sanitizer_clean, make_case, make_oracle, quick_config, variants

from kernel_ladder.errors import Unsupported
from kernel_ladder.workload.oracle import Oracle

H100 = {1: 132, 2: 66, 3: 39, 4: 30, 8: 15}, 232_448  # resident clusters by size, and shared memory for a block
HOPPER_RUNGS = [each for each in variants("conv") if each.values[0].name.startswith("hopper")]


def given(maps, filters, pool=2):
    @dataclass(frozen=True)
    class Given(Conv):
        @cached_property
        def _given(self):
            return {"input": maps.astype(np.int16), "filters": filters.astype(np.int16)}

    return Oracle(make_case("conv"), quick_config(), part=Given(pool=int(pool)))


def random_layer(rng, channels, filter_count, sides, size, pool, density):
    maps = random_slices(rng, (channels, *sides), rng.uniform(0.2, 1))
    return given(maps, random_slices(rng, (filter_count, channels, size, size), density), pool)


def small_layers(count):
    rng = np.random.default_rng(4)
    for number in range(count):
        size, pool = (3, 2) if number % 2 else (rng.choice([1, 5, 7]), rng.integers(1, 4))
        yield random_layer(rng, *rng.integers(1, (40, 20)), rng.integers(3, 40, 2), size, pool, rng.random())


def deep_layer():
    """More channels and filters than any kernel takes in one round."""
    return make_oracle("conv", "sparse", channels=450, filter_count=67, size=3)


def extremes():
    """Sums at the very ends of int32, whose byte-wise parts wrap around, and filters with no entry at all."""
    maps = np.zeros((3, 4, 4))
    maps[:, 1, 1] = -32768, 32767, 1
    filters = np.zeros((4, 3, 3, 3))
    filters[:, :, 1, 1] = [-32768, 32767, 32767], [32767, -32768, -32768], [-32768, 0, 0], [0, 32767, 255]
    return [given(maps, filters), given(maps, 0 * filters), given(0 * maps, filters)]


@pytest.mark.parametrize("spec", variants("conv"))
def test_variant_is_exact(spec):
    if "compiled" in spec.name:
        oracles = [make_oracle("conv", channels=19, filter_count=21, size=29)]
    else:
        oracles = [*make_oracle("conv").check_shapes(), *small_layers(4), deep_layer(), *extremes()]
    assert_correct(spec, oracles)


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("spec", HOPPER_RUNGS)
def test_hopper_rungs_take_the_whole_family(spec, size):
    rng = np.random.default_rng(size)
    layers = [
        random_layer(rng, *rng.integers(1, 300, 2), rng.integers(13, 65, 2), size, pool, density)
        for pool, density in product((1, 2, 3), (0.1, 0.5))
    ]
    assert_correct(spec, layers)


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("conv", "cuda"))
def test_variant_is_sanitizer_clean(spec, tool):
    # racecheck is slow, so its layer has only the channels that make the kernel refill its shared memory.
    channels = {"sparse_packed": 120, "hopper": 900, "hopper_sparse": 1800}.get(spec.name, 5)
    oracles = [make_oracle("conv", "sparse", channels=channels, filter_count=2, size=3)]
    if tool == "memcheck":
        oracles.append(make_oracle("conv").check_shapes()[0])
    assert_sanitizer_clean(spec, oracles, tool)


def layer_shape(channels, filter_count, height, width, filter_size, pool):
    return SimpleNamespace(**locals())


@pytest.mark.parametrize("step", [32, 64])
def test_chosen_tiles_cover_every_layer_of_the_family_and_fit(step):
    rng = np.random.default_rng(step)
    for size, pool, _ in product((1, 3, 5, 7), (1, 2, 3), range(5)):
        shape = layer_shape(*rng.integers(1, 2000, 2), *rng.integers(13, 65, 2), size, pool)
        tiles = choose_tiles(shape, step, *H100)
        groups, across, down = tiles.grid
        assert groups // tiles.cluster * 64 >= shape.filter_count
        assert across * (8 * tiles.strips // pool) >= shape.width // pool
        assert down * (tiles.rows // pool) >= shape.height // pool
        assert tiles.shared_bytes(tiles.filter_stages(H100[1])) <= H100[1]


def test_a_window_that_no_tile_holds_is_declined():
    with pytest.raises(Unsupported, match="pooling window of 20"):
        choose_tiles(layer_shape(8, 8, 40, 40, 3, 20), 32, *H100)


@pytest.mark.parametrize(("channels", "density", "steps"), [(256, 1 / 9, 4), (70, 1, 3), (1, 0, 1), (130, 0.2, 5)])
def test_channels_are_dealt_into_fours_with_two_non_zeros_at_most(channels, density, steps):
    filters = random_slices(np.random.default_rng(5), (64, channels, 3, 3), density)
    present = filters.transpose(1, 0, 2, 3).reshape(channels, -1) != 0
    places = np.array(deal_fours(present, 64))
    assert sorted(places[places != EMPTY]) == list(range(channels))
    assert len(places) % 64 == 0
    assert len(places) <= 64 * steps
    dealt = present[places] & (places != EMPTY)[:, None]
    assert dealt.reshape(len(places) // 4, 4, -1).sum(axis=1).max() <= 2


@pytest.mark.parametrize(
    ("density", "least", "bits"), [(0, -1, 6), (0.02, -999, 16), (0.5, -1024, 16), (1, -32768, 21)]
)
def test_packed_weights_decode_to_the_same(density, least, bits):
    rng = np.random.default_rng(6)
    rows = rng.integers(least, -least, (5, 700), np.int16) * (rng.random((5, 700)) < density)
    rows[1] = 0
    firsts, words, width = encode(rows)
    assert width == bits
    stream, decoded = int.from_bytes(words.tobytes(), "little"), np.zeros_like(rows)
    for row, (first, end) in zip(decoded, pairwise(firsts.tolist()), strict=True):
        entries = np.array([stream >> number * width & (1 << width) - 1 for number in range(first, end)], np.int64)
        row[np.cumsum(entries % 2**GAP_BITS + 1) - 1] = entries << 64 - width >> 64 - width + GAP_BITS
    np.testing.assert_array_equal(decoded, rows)
