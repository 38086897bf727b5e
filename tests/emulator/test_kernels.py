"""Right kernels give their answers, counts are as worked out by hand, and what is lacking is refused by name."""

import math
import struct
from pathlib import Path

import ml_dtypes  # noqa: F401  (names bfloat16 for NumPy)
import numpy as np
import pytest

from kernel_ladder.emulator import CudaError, Refusal

SOURCE = Path(__file__).with_name("features.cu")
PAIRS = "float16_float32", "float16_float16", "bfloat16_float32", "int8_int32"
TILES = [f"{pair}_{shape}" for pair in PAIRS for shape in ("16_16_16", "32_8_16", "8_32_16")]


@pytest.fixture
def launch(device, kernels):
    features = kernels(SOURCE.name)

    def run(name, *arguments, grid=1, block=32, **options):
        packed = [struct.pack("P", one.address) if hasattr(one, "address") else bytes(one) for one in arguments]
        device.launch(features[name], grid, block, features[name].pack(packed), **options)
        assert list(map(str, device.findings)) == []

    return run


def integer(value):
    return struct.pack("i", value)


@pytest.mark.parametrize("layout", ["row", "col"])
@pytest.mark.parametrize("tile", [*TILES, "float32_float32_16_16_8", "float64_float64_8_8_4"])
def test_wmma(launch, upload, tile, layout):
    narrow, wide, *sizes = tile.split("_")
    m, n, k = map(int, sizes)
    a, b, c = np.random.default_rng(0).integers(-4, 5, (3, 32, 32))
    stored = [
        (one if layout == "row" else one.T).astype(kind, "C") for one, kind in ((a, narrow), (b, narrow), (c, wide))
    ]
    buffers = [upload(name, array) for name, array in zip("abc", stored, strict=True)]
    launch(f"wmma_{tile}_{layout}", *buffers)
    got = buffers[2].bytes.view(wide).reshape(32, 32)
    c[:m, :n] += a[:m, :k] @ b[:k, :n]
    assert np.array_equal(got if layout == "row" else got.T, c)


def test_fragments_lie_in_the_lanes_as_on_an_h100(launch, device, upload):
    places, out = np.arange(1024), device.allocate("out", 3 * 24 * 4)
    launch("fragments", upload("narrow", places.astype("f2")), upload("wide", places.astype("f4")), out)
    square, tall, wide = out.bytes.view("f4").reshape(3, 24).tolist()
    assert square == [2, 3, 258, 259, 10, 11, 266, 267] + [64, 96, 320, 352, 72, 104, 328, 360] * 2
    assert tall[:8] == [2, 3, 258, 259, 514, 515, 770, 771]
    assert tall[8:] == [2, 3, 258, 259, 10, 11, 266, 267, 514, 515, 770, 771, 522, 523, 778, 779]
    assert wide[:8] == [64, 96, 72, 104, 80, 112, 88, 120]
    assert wide[8:] == [64, 96, 72, 104, 320, 352, 328, 360, 80, 112, 88, 120, 336, 368, 344, 376]


def test_shared_arrays_start_in_the_same_banks_as_on_an_h100(launch, device):
    launch("shared_addresses", out := device.allocate("out", 24), block=1)
    assert (out.bytes.view("u4") % 1024 + 1024).tolist() == [1024, 1028, 1048, 1072, 1088, 1344]


def test_the_math_library(launch, device, upload):
    x, out = np.linspace(0.125, 4, 32), device.allocate("out", 8 * 32 * 8)
    launch("library_math", upload("x", x), out)
    got = out.bytes.view("f8").reshape(8, 32)
    np.testing.assert_allclose(got[:4], [np.sin(1e9 * x), x**2.5, list(map(math.erf, x)), np.log(x)], 1e-15)
    np.testing.assert_allclose(got[4:], [np.exp(x), np.tanh(x), np.cos(x), np.log(x)], 3e-7)


def test_structs_calls_and_variables(launch, device):
    out = device.allocate("out", 32 * 8)
    launch("structs_and_variables", struct.pack("b", -3), struct.pack("b3d", 10, 1.5, 2.5, 3.5), out)
    expected = [[1.5, 2.5][t % 2] * (1 + (t % 3 == t % 2)) * [2, 3, 5, 7][t % 4] + 207 for t in range(32)]
    assert out.bytes.view("f8").tolist() == expected


def test_a_warp_reunites_after_a_divergent_loop(launch, device):
    def steps(value):
        ends = value == 1 or (value % 2 and value > 1000)
        return 0 if ends else 1 + steps(3 * value + 1 if value % 2 else value // 2)

    launch("collatz", out := device.allocate("out", 256))
    assert out.bytes.view("i4").tolist() == [*map(steps, range(1, 33)), *[-1] * 32]


def test_atomics_and_barriers_that_vote(launch, upload):
    launch("atomics", totals := upload("totals", np.zeros(6, "i4")), block=64)
    assert struct.unpack("4i2ei", totals.bytes) == (-58, 4, 6, 0b110, 64, 128, 1016)


def test_carries_and_switches(launch, device):
    launch("carries_and_switches", out := device.allocate("out", 48), block=4)
    assert out.bytes.view("i4").tolist() == [-2, -1, 0, 1, 0, 0, 1, 1, 10, 20, 10, 20]


def test_ldmatrix(launch, device):
    launch("load_tiles", out := device.allocate("out", 384))
    assert out.bytes.view("u2").tolist() == [*range(128), *np.arange(64).reshape(8, 8).T.flat]


def test_printf(launch, capfd):
    launch("greet", block=2)
    assert capfd.readouterr().out == "".join(f"thread {t} of  2: 0.50 1099511627776%\n" for t in range(2))


@pytest.mark.parametrize(
    ("stride", "sectors", "conflicts"), [(1, 4, 0), (2, 8, 1), (8, 32, 7), (32, 32, 31), (33, 32, 0)]
)
def test_counts_by_line(launch, device, upload, stride, sectors, conflicts):
    launch("strided", upload("in", np.ones(33 * 32, "f4")), upload("out", np.zeros(1, "f4")), integer(stride), grid=3)
    text = SOURCE.read_text().splitlines()
    counts = {text[line.line - 1].partition("// ")[2]: row for (_, line), row in device.counts.items()}
    assert counts["global load"][:2] == (3, 3 * sectors)
    assert (counts["shared store"].shared_requests, counts["shared store"].bank_conflicts) == (3, 3 * conflicts)
    assert (counts["divergent loop"].divergent_branches > 0) == (stride > 1)


@pytest.mark.parametrize(("by_rows", "stores", "conflicts"), [("true", 2, 0), ("false", 4, 4)])
def test_only_consecutive_stores_count_as_a_vector(launch, device, by_rows, stores, conflicts):
    """By columns, as in linear_mma, an H100 counts one conflict for each store."""
    launch(f"store_squares<{by_rows}>", device.allocate("out", 4))
    assert sum(row.shared_requests for row in device.counts.values()) == stores + 1
    assert sum(row.bank_conflicts for row in device.counts.values()) == conflicts


@pytest.mark.parametrize(("size", "stride", "on_h100"), [(4, 1, 0), (4, 2, 1), (4, 32, 31), (8, 2, 2), (16, 2, 4)])
def test_conflicts_of_copies_that_arrive_at_a_barrier(launch, device, upload, size, stride, on_h100):
    source, out = upload("in", np.full(512, 7, "u1")), device.allocate("out", 1)
    launch(f"copy_with_barrier<{size}>", source, out, integer(stride))
    assert out.bytes[0] == 7
    assert sum(row.bank_conflicts for row in device.counts.values()) == 2 * on_h100


@pytest.mark.parametrize(
    ("which", "feature"),
    [(1, "wgmma.fence"), (2, "tex.1d"), (3, "recursion"), (4, "call of malloc"), (5, "%clusterid.x")],
)
def test_what_is_lacking_is_refused_by_name_once_it_is_reached(launch, device, which, feature):
    out = device.allocate("out", 8)
    launch("lacking", out, integer(0), bytes(8))
    with pytest.raises(Refusal, match=rf"features.cu, line \d+.*: the emulator does not support .*{feature}"):
        launch("lacking", out, integer(which), bytes(8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": 256}, "256 threads in a block is past its limit of 128"),
        ({"grid": 0}, r"the grid \(0,\) must be from"),
        ({"grid": (1, 65536)}, "the grid"),
        ({"shared": 49153}, "49153 bytes of dynamic shared memory is past its limit of 49152"),
        ({"grid": 108 * 32 + 1, "cooperative": True}, "a cooperative launch of 3457 blocks"),
    ],
)
def test_launches_that_cuda_rejects(launch, options, message):
    with pytest.raises(CudaError, match=message):
        launch("increment", bytes(8), bytes(8), **options)


def test_arguments_of_the_wrong_size(launch):
    with pytest.raises(CudaError, match=r"increment takes arguments of \[8, 8\] bytes, but got \[8, 4\]"):
        launch("increment", bytes(8), bytes(4))
