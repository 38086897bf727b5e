"""A kernel for each opcode, which runs it on awkward values. Its answers can be compared with a card's."""

import re
from itertools import product

import ml_dtypes
import numpy as np

THREADS, OPERANDS = 1024, 10  # each thread has 8 bytes for each operand and result
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
INTEGERS = [0, 1, 2, 3, 7, 8, 16, 31, 32, 33, 63, 64, 255, 0x7FFF, 2**24 + 1, 2**31 - 1, 2**31, 2**63, -1, -2, -129]
NUMBERS = [0, -0.0, 0.5, 1, -1, 1.5, -2.5, 255.5, 65519, 3e9, -1e19, 1e-40, 3e-6, 3e38, np.inf, -np.inf, np.nan]

# An opcode, in which (x|y) stands for each of x and y; the types of its results; and those of its operands. T is the
# opcode's last type and F its first. 4f32 is a vector, small is a number below 32, and a number stands for itself.
TABLE = """
    (add|sub|min|max|div|rem|mul.lo|mul.hi).(s|u)(16|32|64) T <- T T
    (add|sub).sat.s32 T <- T T
    (mad.lo|mad.hi|sad).(s|u)(32|64) T <- T T T
    mul.wide.(s|u)32 b64 <- T T
    mul.wide.(s|u)16 b32 <- T T
    mad.wide.(s|u)32 b64 <- T T b64
    mul24.(lo|hi).(s|u)32 T <- T T
    (abs|neg).s(16|32|64) T <- T
    (and|or|xor).b(32|64) T <- T T
    (not|cnot|brev).b(32|64) T <- T
    (popc|clz).b(32|64) b32 <- T
    bfind(|.shiftamt).(s|u)(32|64) b32 <- T
    (shl.b|shr.s|shr.u)(16|32|64) T <- T b32
    shf.(l|r).(wrap|clamp).b32 T <- T T T
    bfe.(s|u)(32|64) T <- T small small
    bfi.b(32|64) T <- T T small small
    bmsk.(wrap|clamp).b32 T <- T T
    fns.b32 T <- T small small
    prmt.b32 T <- T T T
    lop3.b32 T <- T T T 0x6A
    (dp4a|dp2a.lo|dp2a.hi).(s|u)32.(s|u)32 T <- T T T
    setp.(lt|ge).(s|u)(32|64) pred <- T T
    setp.(eq|ne|lt|ge|equ|neu|ltu|geu|num|nan).(f16|f32|f64) pred <- T T
    setp.lt.(and|or|xor).ftz.f32 pred <- T T pred
    set.lt.(u32|f32).f32 F <- T T
    set.(lt|neu).(u32|f16x2).f16x2 F <- T T
    testp.(finite|infinite|notanumber).f32 pred <- T
    (add|sub|mul|div).(rn|rz|rm|rp).(f32|f64) T <- T T
    (add|mul).rn(.ftz|.sat).f32 T <- T T
    fma.(rn|rz|rm|rp).(f32|f64) T <- T T T
    (sqrt|rcp).(rn|rz|rp).(f32|f64) T <- T
    (min|max).(f16|f16x2|bf16|bf16x2|f32|f64|NaN.f32|ftz.f32) T <- T T
    (neg|abs).(f16x2|bf16|f32|f64) T <- T
    copysign.(f32|f64) T <- T T
    (add|sub|mul)(|.sat|.ftz).(f16|f16x2) T <- T T
    fma.rn(|.relu).(f16|f16x2|bf16|bf16x2) T <- T T T
    (ex2|lg2|rcp|sqrt|rsqrt).approx(|.ftz).f32 T <- T
    (tanh.approx.f32|rcp.approx.ftz.f64|rsqrt.approx.ftz.f64|ex2.approx.f16x2) T <- T
    div.(approx|full).f32 T <- T T
    cvt.(s|u)(16|64).(s|u)(8|32) F <- T
    cvt.sat.(s|u)(8|16).(s|u)32 F <- T
    cvt.(rn|rz|rm|rp).(f16|f32|f64).(s32|u64) F <- T
    cvt.(rni|rzi|rmi|rpi).(s32|u32|s64|u64|u8|s16).f32 F <- T
    cvt.rzi.(s32|u32|s64|u16).(f16|f64) F <- T
    cvt.(rni|rzi|rmi|rpi|sat).f32.f32 F <- T
    cvt.(rn|rz|rm|rp).(f16.f32|f32.f64|f16.f64) F <- T
    cvt.(rn|rz|rn.relu).bf16.f32 F <- T
    cvt.(rn|rz|rn.relu).(f16x2|bf16x2).f32 F <- T T
    cvt.(f32.f16|f64.f16|f64.f32|ftz.f64.f32|rna.tf32.f32) F <- T
    shfl.sync.(up|down|bfly|idx).b32 T <- T small (31|0x181F|0x1000) -1
    vote.sync.(all|any|uni).pred T <- T -1
    vote.sync.ballot.b32 T <- pred -1
    match.(any|all).sync.b32 T <- small -1
    redux.sync.(add.s|min.s|max.u|xor.b)32 T <- T -1
    movmatrix.sync.aligned.m8n8.trans.b16 b32 <- b32
    mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 4f32 <- 4f16x2 2f16x2 4f32
    mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 2f16x2 <- 4f16x2 2f16x2 2f16x2
    mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 4f32 <- 2bf16x2 1bf16x2 4f32
    mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 4f32 <- 4tf32 2tf32 4f32
    mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 4f32 <- 2tf32 1tf32 4f32
    mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 2f64 <- 1f64 1f64 2f64
    mma.sync.aligned.m8n8k16.row.col.s32.s8.u8.s32 2s32 <- 1b32 1b32 2s32
    mma.sync.aligned.m16n8k32.row.col(|.satfinite).s32.u8.s8.s32 4s32 <- 4b32 2b32 4s32
    mma.sync.aligned.m16n8k64.row.col.s32.s4.u4.s32 4s32 <- 4b32 2b32 4s32
"""


def _expanded(line):
    choices = [part.split("|") for part in re.split(r"[()]", line.strip())]
    return map("".join, product(*choices))


def _typed(line):
    types = re.findall(r"\.([bus]\d+|[bt]?f\d+(?:x2)?|pred)\b", line.split()[0])
    return line.replace(" T", f" {types[-1]}").replace(" F", f" {types[0]}")


OPCODES = [_typed(one) for line in TABLE.strip().splitlines() for one in _expanded(line)]


def _parts(form):
    """For each result and operand: its count, or 0 for no vector; and its type."""
    opcode, *words = form.replace("<- ", "").split()
    parts = [re.fullmatch(r"([1-4](?=[a-z]))?(.*)", word).groups("0") for word in words]
    return opcode, [(int(count), kind) for count, kind in parts]


def _bits(kind):
    return 32 if kind in ("small", "pred") or kind.endswith("x2") else max(16, int(re.sub(r"\D", "", kind)))


def kernel(number):
    opcode, parts = _parts(OPCODES[number])
    before, after, operands, slots = [], [], [], [0, 0]
    for index, (count, kind) in enumerate(parts):
        if not kind[0].isalpha():
            operands.append(kind)
            continue
        names, bits, is_result = [f"v{index}_{part}" for part in range(count or 1)], _bits(kind), index == 0
        for name in names:
            before.append(f".reg .b{bits} {name}; .reg .pred {name}p;")
            if is_result:
                after += [f"selp.b32 {name}, 1, 0, {name}p;"] * (kind == "pred")
                after.append(f"st.global.b{bits} [to+{8 * THREADS * slots[0]}], {name};")
            else:
                before.append(f"ld.global.b{bits} {name}, [from+{8 * THREADS * slots[1]}];")
                before += [f"setp.ne.b32 {name}p, {name}, 0;"] * (kind == "pred")
            slots[not is_result] += 1
        operands.append("{" + ", ".join(names) + "}" if count else names[0] + "p" * (kind == "pred"))
    return f"""
        .visible .entry opcode_{number}(.param .u64 operands, .param .u64 results) {{
            .reg .b64 from, to; .reg .b32 thread;
            ld.param.u64 from, [operands]; ld.param.u64 to, [results]; mov.u32 thread, %tid.x;
            mad.wide.u32 from, thread, 8, from; mad.wide.u32 to, thread, 8, to;
            {" ".join(before)} {opcode} {", ".join(operands)}; {" ".join(after)}
            ret;
        }}"""


def ptx():
    return ".version 8.0\n.target sm_80\n.address_size 64\n" + "".join(map(kernel, range(len(OPCODES))))


def _scrambled(seed):
    """The same bits in every version of NumPy."""
    bits = np.arange(seed * THREADS + 1, (seed + 1) * THREADS + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift in (30, 27):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ bits >> np.uint64(31)


def _values(kind, seed, whole):
    """The first half are special values, and the rest are spread widely. Matrices get small whole numbers."""
    bits = _scrambled(seed)
    if kind.endswith("x2"):
        return _values(kind[:-2], seed, whole) | _values(kind[:-2], seed + OPERANDS, whole) << np.uint64(16)
    if kind in ("small", "pred"):
        return bits % 32 if kind == "small" else (bits % 64 != 0).astype(np.uint64)
    is_special = np.arange(THREADS) < THREADS // 2
    if "f" not in kind:
        return np.where(is_special, np.array([one % 2**64 for one in INTEGERS], np.uint64)[bits % len(INTEGERS)], bits)
    spread = np.ldexp(bits.view(np.int64) / 2**63, (bits % 24).astype(int) - 8)
    numbers = (bits % 9) - 4.0 if whole else np.where(is_special, np.array(NUMBERS)[bits % len(NUMBERS)], spread)
    with np.errstate(over="ignore"):
        narrow = numbers.astype(FLOATS[kind.replace("tf", "f")])
    return narrow.view(f"u{narrow.itemsize}").astype(np.uint64)


def operands(form):
    opcode, parts = _parts(form)
    kinds = [kind for count, kind in parts[1:] if kind[0].isalpha() for _ in range(count or 1)]
    return np.array([_values(kind, seed, opcode.startswith("mma")) for seed, kind in enumerate(kinds)])


def empty_results(form):
    return np.zeros((4 if form.startswith("mma") else 1, THREADS), np.uint64)
