"""Each opcode on awkward values: against an H100's answers, and for roundings against exact arithmetic."""

import json
import math
import struct
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from emulator import opcodes

from kernel_ladder.emulator import Emulator

# The CRC-32 of each form's results on an H100 with CUDA 13.0, from scripts/emulator/on_card.py.
ON_H100 = json.loads(Path(__file__).with_name("h100_opcodes.json").read_text())
FORMS = {form.split()[0]: form for form in opcodes.OPCODES}
EXACT = {"add": lambda a, b: a + b, "mul": lambda a, b: a * b, "fma": lambda a, b, c: a * b + c, "cvt": lambda a: a}
TO_INTEGER = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}


@pytest.fixture(scope="module")
def results(builds):
    gpu = Emulator(builds.runtime())
    module = gpu.load(builds.module(opcodes.ptx()))

    def run(form):
        buffers = gpu.map("operands", opcodes.operands(form)), gpu.map("results", opcodes.empty_results(form))
        kernel = module.kernels[f"opcode_{opcodes.OPCODES.index(form)}"]
        gpu.launch(kernel, 1, opcodes.THREADS, struct.pack("2P", *(buffer.address for buffer in buffers)))
        assert gpu.findings == []
        return buffers[1].bytes.view(np.uint64)

    return run


def numbers(bits, kind):
    """As Python's own numbers, which are exact."""
    dtype = np.dtype(opcodes.FLOATS.get(kind) or f"{'i' if kind[0] == 's' else 'u'}{int(kind[1:]) // 8}")
    values = bits.astype(f"u{dtype.itemsize}").view(dtype)
    return (values.astype("f8") if "f" in kind else values).tolist()


def test_the_same_bits_as_an_h100(results):
    assert {form: zlib.crc32(results(form)) for form in ON_H100} == ON_H100


@pytest.mark.parametrize(
    ("opcode", "given", "on_h100"),
    [
        ("rcp.approx.ftz.f64", [-2.5], 0xBFD99999_00000000),
        ("rcp.approx.ftz.f64", [3e9], 0x3DF6E810_00000000),
        ("rcp.approx.ftz.f64", [-0.0], 0xFFF00000_00000000),
        ("rsqrt.approx.ftz.f64", [0.5], 0x3FF6A09E_00000000),
        ("rsqrt.approx.ftz.f64", [-1], 0x7FFFFFFF_00000000),
        ("div.approx.f32", [3e38, 3e38], 0),
        ("div.approx.f32", [-2.5, 3e38], 0x80000000),
        ("div.approx.f32", [math.inf, 3e38], 0x7FFFFFFF),
    ],
)
def test_approximations_that_are_far_from_exact(results, opcode, given, on_h100):
    wanted = np.array(given, opcodes.FLOATS[opcode[-3:]])
    places = (wanted.view(f"u{wanted.itemsize}") == opcodes.operands(FORMS[opcode]).T).all(axis=1)
    assert set(results(FORMS[opcode])[places].tolist()) == {on_h100}


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize(
    "pattern", ["add.{}.f32", "mul.{}.f32", "fma.{}.f32", "cvt.{}.f16.f32", "cvt.{}.f32.f64", "cvt.{}.f32.u64"]
)
def test_rounding_modes(results, pattern, mode):
    name, _, *kinds = pattern.split(".")
    form, dtype = FORMS[pattern.format(mode)], opcodes.FLOATS[kinds[0]]
    given = zip(*(numbers(row, kinds[-1]) for row in opcodes.operands(form)), strict=True)
    checked = 0
    for values, got in zip(given, numbers(results(form), kinds[0]), strict=True):
        if not all(map(math.isfinite, values)) or not abs(got) < float(np.finfo(dtype).max):
            continue
        exact = EXACT[name](*map(Fraction, values))
        beyond = Fraction(float(np.nextafter(dtype(got), dtype(math.inf if exact > got else -math.inf))))
        error, gap = Fraction(got) - exact, abs(beyond - Fraction(got))
        is_right = {"rn": 2 * abs(error) <= gap, "rz": abs(got) <= abs(exact), "rm": error <= 0, "rp": error >= 0}
        assert abs(error) < gap and is_right[mode], (values, got)
        checked += 1
    assert checked > opcodes.THREADS / 2


@pytest.mark.parametrize("mode", TO_INTEGER)
@pytest.mark.parametrize("kind", ["s32", "u32", "s64", "u64", "u8", "s16"])
def test_floats_saturate_as_integers(results, kind, mode):
    form, bits = FORMS[f"cvt.{mode}.{kind}.f32"], int(kind[1:])
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if kind[0] == "s" else (0, 2**bits - 1)
    pairs = zip(numbers(opcodes.operands(form)[0], "f32"), numbers(results(form), kind), strict=True)
    given, got = zip(*(pair for pair in pairs if not math.isnan(pair[0])), strict=True)
    assert list(got) == [TO_INTEGER[mode](min(max(value, low), high)) for value in given]


def test_no_opcode_of_the_table_is_refused(builds, device):
    assert device.load(builds.module(opcodes.ptx())).refusals == []
