"""The instructions that each lane runs alone, as C. One function serves every use of an opcode in a module.

An opcode is refused unless each of its modifiers is understood.
"""

import re
from functools import cache
from typing import NamedTuple

from kernel_ladder.emulator.errors import Refusal

FLOATS = {"f32": "float", "f64": "double", "f16": "double", "bf16": "double"}
TYPE = re.compile(r"[bus](8|16|32|64)|f32|f64|b?f16(x2)?|tf32|pred")
ROUNDINGS = {"rn": "", "rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
# Most approximate instructions get the exact answer, which is within the error that they promise.
FLAGS = {"ftz", "noftz", "sat", "relu", "NaN", "approx", "full", *ROUNDINGS}

# Each entry is "types of the results <- types of a, b, c, d", and an expression for each result. T is the opcode's
# last type, F its first, and W is T at twice the width. In an expression, so are T and W; N is T's bits, and U is T
# unsigned. The extra operands of the .cc family are the carry.
ANY_TYPE = {
    "mov": ("T <- T", "a"),
    "add": ("T <- T T", "a + b"),
    "sub": ("T <- T T", "a - b"),
}
INTEGER = ANY_TYPE | {
    "neg": ("T <- T", "-a"),
    "add.sat": ("T <- T T", "CLAMP((s64)a + b, INT32_MIN, INT32_MAX)"),
    "sub.sat": ("T <- T T", "CLAMP((s64)a - b, INT32_MIN, INT32_MAX)"),
    "mul.lo": ("T <- T T", "a * b"),
    "mul.hi": ("T <- T T", "(W)a * b >> N"),
    "mul.wide": ("W <- T T", "(W)a * b"),
    "mad.lo": ("T <- T T T", "a * b + c"),
    "mad.hi": ("T <- T T T", "((W)a * b >> N) + c"),
    "mad.wide": ("W <- T T W", "(W)a * b + c"),
    "mul24.lo": ("T <- T T", "(a << 8 >> 8) * (b << 8 >> 8)"),
    "mul24.hi": ("T <- T T", "(W)(a << 8 >> 8) * (b << 8 >> 8) >> 16"),
    "mad24.lo": ("T <- T T T", "(a << 8 >> 8) * (b << 8 >> 8) + c"),
    "add.cc": ("T pred <- T T", "a + b", "(U)(a + b) < (U)a"),
    "addc": ("T <- T T pred", "a + b + c"),
    "addc.cc": ("T pred <- T T pred", "a + b + c", "((u128)(U)a + (U)b + c) >> N"),
    "sub.cc": ("T pred <- T T", "a - b", "(U)a < (U)b"),
    "subc": ("T <- T T pred", "a - b - c"),
    "subc.cc": ("T pred <- T T pred", "a - b - c", "(U)a < (u128)(U)b + c"),
    "mad.lo.cc": ("T pred <- T T T", "a * b + c", "(U)(a * b + c) < (U)c"),
    "mad.hi.cc": ("T pred <- T T T", "((W)a * b >> N) + c", "(U)(((W)a * b >> N) + c) < (U)c"),
    "madc.lo": ("T <- T T T pred", "a * b + c + d"),
    "madc.hi": ("T <- T T T pred", "((W)a * b >> N) + c + d"),
    "madc.lo.cc": ("T pred <- T T T pred", "a * b + c + d", "((u128)(U)(a * b) + (U)c + d) >> N"),
    "madc.hi.cc": ("T pred <- T T T pred", "((W)a * b >> N) + c + d", "((u128)(U)((W)a * b >> N) + (U)c + d) >> N"),
    "div": ("T <- T T", "b == 0 ? -1 : b < 0 && b == -1 ? -a : a / b"),
    "rem": ("T <- T T", "b == 0 ? -1 : b < 0 && b == -1 ? 0 : a % b"),
    "abs": ("T <- T", "a < 0 ? -a : a"),
    "min": ("T <- T T", "MIN(a, b)"),
    "max": ("T <- T T", "MAX(a, b)"),
    "sad": ("T <- T T T", "c + (a < b ? b - a : a - b)"),
    "and": ("T <- T T", "a & b"),
    "or": ("T <- T T", "a | b"),
    "xor": ("T <- T T", "a ^ b"),
    "not": ("T <- T", "~(u64)a"),
    "cnot": ("T <- T", "!a"),
    "lop3": ("T <- T T T T", "look_up_bits(a, b, c, d)"),
    "shl": ("T <- T u32", "b < N ? (u64)a << b : 0"),
    "shr": ("T <- T u32", "b < N ? a >> b : a < 0 ? -1 : 0"),
    "shf.l.wrap": ("T <- T T T", "((u64)b << 32 | a) << (c & 31) >> 32"),
    "shf.l.clamp": ("T <- T T T", "((u64)b << 32 | a) << MIN(c, 32) >> 32"),
    "shf.r.wrap": ("T <- T T T", "((u64)b << 32 | a) >> (c & 31)"),
    "shf.r.clamp": ("T <- T T T", "((u64)b << 32 | a) >> MIN(c, 32)"),
    "popc": ("u32 <- T", "__builtin_popcountll(a)"),
    "clz": ("u32 <- T", "a ? __builtin_clzll(a) - (64 - N) : N"),
    "bfind": ("u32 <- T", "(a < 0 ? ~a : a) ? 63 - __builtin_clzll(a < 0 ? ~a : a) : -1"),
    "bfind.shiftamt": ("u32 <- T", "(a < 0 ? ~a : a) ? __builtin_clzll(a < 0 ? ~a : a) - (64 - N) : -1"),
    "brev": ("T <- T", "reverse_bits(a, N)"),
    "bfe": ("T <- T u8 u8", "extract_field((U)a, b, c, N, (T)-1 < 0)"),
    "bfi": ("T <- T T u8 u8", "insert_field(a, b, c, d)"),
    "bmsk.clamp": ("T <- T T", "a < 32 ? low_bits(b) << a : 0"),
    "bmsk.wrap": ("T <- T T", "low_bits(b & 31) << (a & 31)"),
    "fns": ("T <- T T s32", "nth_set_bit(a, b, c)"),
    "prmt": ("T <- T T T", "permute_bytes((u64)b << 32 | a, c)"),
    "dp4a": ("T <- F T T", "c + " + " + ".join(f"(a << {at} >> 24) * (b << {at} >> 24)" for at in (0, 8, 16, 24))),
    "dp2a.lo": ("T <- F T T", "c + (a << 16 >> 16) * (b << 24 >> 24) + (a >> 16) * (b << 16 >> 24)"),
    "dp2a.hi": ("T <- F T T", "c + (a << 16 >> 16) * (b << 8 >> 24) + (a >> 16) * (b >> 24)"),
    "selp": ("T <- T T pred", "c ? a : b"),
    # Only atomics have these. `a` is the value in memory.
    "exch": ("T <- T T", "b"),
    "cas": ("T <- T T T", "a == b ? c : a"),
    "inc": ("T <- T T", "a >= b ? 0 : a + 1"),
    "dec": ("T <- T T", "a == 0 || a > b ? b : a - 1"),
}
FLOAT = ANY_TYPE | {
    "mul": ("T <- T T", "a * b"),
    "neg": ("T <- T", "a != a ? a : -a"),
    "fma": ("T <- T T T", "IS_NARROW ? narrow_fma(a, b, c) : MATH(fma)(a, b, c)"),
    "mad": ("T <- T T T", "MATH(fma)(a, b, c)"),
    "div": ("T <- T T", "a / b"),
    "rcp": ("T <- T", "1 / a"),
    "sqrt": ("T <- T", "MATH(sqrt)(a)"),
    "rsqrt": ("T <- T", "1 / __builtin_sqrt(a)"),
    "rcp.approx.ftz.f64": ("T <- T", "upper_word(1 / upper_word(a))"),
    "rsqrt.approx.ftz.f64": ("T <- T", "upper_word(1 / __builtin_sqrt(upper_word(a)))"),
    # A card multiplies by the reciprocal, which is flushed to zero if it is subnormal.
    "div.approx.f32": (FAST_DIVISION := ("T <- T T", "MATH(fabs)(b) > 0x1p126f ? a * MATH(copysign)(0, b) : a / b")),
    "div.approx.ftz.f32": FAST_DIVISION,
    "abs": ("T <- T", "MATH(fabs)(a)"),
    "min": ("T <- T T", "smaller(a, b)"),
    "max": ("T <- T T", "larger(a, b)"),
    "ex2": ("T <- T", "MATH(exp2)(a)"),
    "lg2": ("T <- T", "MATH(log2)(a)"),
    "sin": ("T <- T", "MATH(sin)(a)"),
    "cos": ("T <- T", "MATH(cos)(a)"),
    "tanh": ("T <- T", "MATH(tanh)(a)"),
    "testp.finite": ("pred <- T", "__builtin_isfinite(a)"),
    "testp.infinite": ("pred <- T", "__builtin_isinf(a) != 0"),
    "testp.number": ("pred <- T", "a == a"),
    "testp.notanumber": ("pred <- T", "a != a"),
}
# These move the bits of a float untouched, NaNs included.
FLOAT_BITS = {
    "mov": ANY_TYPE["mov"],
    "selp": INTEGER["selp"],
    "copysign": ("T <- T T", "(a & ~low_bits(N - 1)) | (b & low_bits(N - 1))"),
}
COMPARISONS = {
    **{"eq": "a == b", "ne": "a < b || a > b", "lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b"},
    **{"lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b", "num": "a == a && b == b"},
    **{"equ": "!(a < b || a > b)", "neu": "a != b", "ltu": "!(a >= b)", "leu": "!(a > b)", "gtu": "!(a <= b)"},
    **{"geu": "!(a < b)", "nan": "a != a || b != b"},
}
LOGIC = {"and": "&", "or": "|", "xor": "^"}


class Form(NamedTuple):
    outputs: list[str]  # types
    inputs: list[str]
    expressions: list[str]
    flags: frozenset[str] = frozenset()

    def c_function(self, name: str, lanes: int) -> str:
        """A packed type, such as f16x2, is computed in two halves."""
        first, packed = len(self.outputs), self.inputs[0].endswith("x2")
        rounding = "".join(ROUNDINGS.get(flag, "") for flag in self.flags)
        body = [
            f"const {_c_type(kind)} {letter} = {self._read(kind, f'in{index}[lane]' + ' >> half' * packed)};"
            for index, (letter, kind) in enumerate(zip("abcd", self.inputs, strict=False))
        ]
        results = [self._write(*pair) for pair in zip(self.outputs, self.expressions, strict=True)]
        if packed:
            body = ["u64 both = 0;", "for (int half = 0; half < 32; half += 16) {", *body]
            body, results = [*body, f"both |= ({results[0]} & 0xFFFF) << half;", "}"], ["both"]
        lines = [
            f"static void {name}(Row* rows, const Slot* operands) {{",
            *(f"u64* out{index} = rows[operands[{index}]];" for index in range(first)),
            *(f"const u64* in{index} = rows[operands[{first + index}]];" for index in range(len(self.inputs))),
            f"fesetround({rounding});" if rounding else "",
            f"INDEPENDENT for (int lane = 0; lane < {lanes}; ++lane) {{",
            *body,
            *(f"out{index}[lane] = {result};" for index, result in enumerate(results)),
            "}",
            "fesetround(FE_TONEAREST);" if rounding else "",
            "}",
        ]
        return "\n".join(filter(None, lines))

    def _read(self, kind: str, bits: str) -> str:
        kind = kind.removesuffix("x2")
        return f"from_{kind}({self._flushed(kind, bits)})" if kind in FLOATS else bits + " & 1" * (kind == "pred")

    def _write(self, kind: str, value: str) -> str:
        kind = kind.removesuffix("x2")
        if kind not in FLOATS:
            return f"({value}) & 1" if kind == "pred" else f"(u64)({_c_type(kind)})({value})"
        if "NaN" in self.flags:
            value = f"a != a || b != b ? a + b : {value}"
        limit = "saturate" if "sat" in self.flags else "relu" if "relu" in self.flags else ""
        bits = self._flushed(kind, f"to_{kind}({limit}({value}))")
        narrows = self.inputs == ["f64"] and kind in ("f32", "f16") and not limit
        return f"a != a ? narrow_nan(a, {bits_of(kind)}) : {bits}" if narrows else bits

    def _flushed(self, kind: str, bits: str) -> str:
        halves_flush = kind == "f16" and self.inputs[0].startswith("f16") and self.outputs[0] != "f32"
        return f"flush_{kind}({bits})" if "ftz" in self.flags and (kind == "f32" or halves_flush) else bits


def _c_type(kind: str) -> str:
    return FLOATS.get(kind.removesuffix("x2")) or ("u32" if kind == "pred" else kind.replace("b", "u"))


def bits_of(kind: str) -> int:
    return 32 if kind == "pred" or kind.endswith("x2") else int(re.sub(r"\D", "", kind))


@cache
def form_of(opcode: str, outputs: int = 1, inputs: int = 1) -> Form:
    """The counts of operands matter only to mov, which packs and unpacks vectors, and to setp."""
    name, *modifiers = opcode.split(".")
    types = [word for word in modifiers if TYPE.fullmatch(word)]
    words = [word for word in modifiers if word not in types]
    flags, modes = frozenset(words) & FLAGS, [word for word in words if word not in FLAGS]
    form = None
    if name == "cvt" and len(types) == 2:
        form = _conversion(types[0], types[1], modes, flags)
    elif name in ("set", "setp") and types and modes:
        form = _comparison(types[0] if name == "set" else "pred", types[-1], modes, flags, outputs)
    elif name == "mov" and max(outputs, inputs) > 1 and not words and types:
        form = _packing(bits_of(types[0]), outputs, inputs)
    elif types and "f" in types[-1] and name not in FLOAT_BITS:
        form = _from_table(FLOAT.get(opcode) or FLOAT.get(".".join([name, *modes])), types, flags)
    elif types:
        table, unsigned = (FLOAT_BITS, [f"b{bits_of(types[-1])}"]) if "f" in types[-1] else (INTEGER, types)
        form = _from_table(table.get(".".join([name, *words])), unsigned, frozenset())
    if form is None:
        raise Refusal(f"the instruction {opcode}")
    return form


def _from_table(entry: tuple[str, ...] | None, types: list[str], flags: frozenset[str]) -> Form | None:
    if entry is None:
        return None
    kind, bits = types[-1], bits_of(types[-1])
    wide = f"{'s' if kind[0] == 's' else 'u'}{2 * bits}"
    meanings = {"T": kind, "F": types[0], "W": wide}
    outputs, inputs = ([meanings.get(word, word) for word in side.split()] for side in entry[0].split("<-"))
    in_c = {"T": _c_type(kind), "W": wide, "U": f"u{bits}", "N": str(bits), "IS_NARROW": str(int("f16" in kind))}
    expressions = [re.sub(r"\b([TWUN]|IS_NARROW)\b", lambda found: in_c[found[0]], text) for text in entry[1:]]
    builtin = r"__builtin_\1" + "f" * (kind == "f32")
    return Form(outputs, inputs, [re.sub(r"MATH\((\w+)\)", builtin, text) for text in expressions], flags)


def _packing(bits: int, outputs: int, inputs: int) -> Form:
    width = bits // max(outputs, inputs)
    if outputs > 1:
        return Form([f"b{width}"] * outputs, [f"b{bits}"], [f"a >> {width * index}" for index in range(outputs)])
    parts = " | ".join(f"(u64){letter} << {width * index}" for index, letter in enumerate("abcd"[:inputs]))
    return Form([f"b{bits}"], [f"b{width}"] * inputs, [parts])


def _comparison(result: str, kind: str, modes: list[str], flags: frozenset[str], outputs: int) -> Form | None:
    test, *logic = modes
    if test not in COMPARISONS or not set(logic) <= set(LOGIC) or (kind.endswith("x2") and result == "pred"):
        return None
    tests = [f"({COMPARISONS[test]})", f"!({COMPARISONS[test]})"][:outputs]
    if logic:
        tests = [f"({one} {LOGIC[logic[0]]} c)" for one in tests]
    sign = "-" * (result[0] in "us")  # true is all ones in an integer, and 1.0 in a float
    return Form([result] * outputs, [kind, kind] + ["pred"] * len(logic), [sign + one for one in tests], flags)


def _conversion(to: str, source: str, modes: list[str], flags: frozenset[str]) -> Form | None:
    if to == "tf32":
        rounded = "(a & 0x7F800000) == 0x7F800000 ? a & 0xFFFFE000 : (a + 0x1000) & 0xFFFFE000"
        return Form(["b32"], ["b32"], [rounded]) if modes == ["rna"] and not flags else None
    if source.endswith("x2") or not set(modes) <= set(TO_INTEGER):
        return None
    if to.endswith("x2"):
        half = f"to_{to.removesuffix('x2')}({'relu' * ('relu' in flags)}"
        return Form(["b32"], [source, source], [f"{half}(a)) << 16 | {half}(b))"], flags)
    value = f"__builtin_{TO_INTEGER[modes[0]]}(a)" if modes else "a"
    if (to, source) == ("f64", "f32") and "ftz" in flags:  # the flush is arithmetic, so it gives the one NaN
        value = "from_f32(to_f32(a))"
    if to in FLOATS or (source not in FLOATS and "sat" not in flags):
        return Form([to], [source], [value], flags)
    bits, is_signed = bits_of(to), to[0] == "s"
    low, high = (f"-((s128)1 << {bits - 1})" if is_signed else "0"), f"(((s128)1 << {bits - is_signed}) - 1)"
    value = f"{value} <= {low} ? ({to}){low} : {value} >= {high} ? ({to}){high} : ({to}){value}"
    if source in FLOATS:
        value = f"a != a ? ({to}){1 << bits - 1 if bits == 64 or source == 'f64' else 0}u : {value}"
    return Form([to], [source], [value], flags)
