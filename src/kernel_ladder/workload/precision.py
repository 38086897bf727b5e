"""The precision classes. Each is a promise about the answer, in error and in range, kept by any arithmetic."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True)
class Precision:
    name: str
    dtype: str | None  # in which floating-point inputs and outputs may be kept; None leaves them as they are
    bits: float  # significant ones, in an operand
    exponent_bits: float
    results: str | None = None  # the class of its outputs and of the values between its steps, if that is another

    @property
    def roundoff(self) -> float:
        return float(2.0**-self.bits)


# No class comes after one that it satisfies.
PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("exact", None, np.inf, np.inf),
        Precision("fp64", "float64", 53, 11),
        Precision("fp32", "float32", 24, 8),
        Precision("tf32", "float32", 11, 8),
        Precision("fp16", "float16", 11, 5),
        Precision("bf16", "bfloat16", 8, 8),
        Precision("fp8", "float8_e4m3fn", 4, 4, results="bf16"),
    )
}


def satisfies(offered: str, wanted: str) -> bool:
    """Whether an answer of one class keeps the promise of another. Neither of fp16 and bf16 keeps the other's."""
    have, need = PRECISIONS[offered], PRECISIONS[wanted]
    return have.bits >= need.bits and have.exponent_bits >= need.exponent_bits


def is_floating(dtype: DTypeLike) -> bool:
    """True for NumPy's floating types, real or complex, and for those of ml_dtypes."""
    return _is_floating(np.dtype(dtype))


def is_number_type(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" or dtype.type.__module__.startswith("ml_dtypes")


def with_parts(dtype: DTypeLike, real: DTypeLike) -> np.dtype:
    """`real`, or for a complex `dtype` the complex type that holds two of them."""
    return np.result_type(real, np.complex64) if np.dtype(dtype).kind == "c" else np.dtype(real)


def storage_type(precision: str, dtype: DTypeLike, is_output: bool = False) -> np.dtype:
    """The type in which a variant of this class may have an array of `dtype`."""
    own = PRECISIONS[precision]
    kept = PRECISIONS[own.results].dtype if is_output and own.results else own.dtype
    return with_parts(dtype, kept) if kept and is_floating(dtype) else np.dtype(dtype)


def precision_of(*dtypes: DTypeLike) -> str:
    """The class of the narrowest floating type among these; `exact` if there is none."""
    bits = min((ml_dtypes.finfo(dtype).nmant + 1 for dtype in dtypes if is_floating(dtype)), default=np.inf)
    by_bits = (name for name, precision in PRECISIONS.items() if name != "tf32" and precision.bits <= bits)
    return next(by_bits, "fp8")


@cache
def _is_floating(dtype: np.dtype) -> bool:
    try:
        ml_dtypes.finfo(dtype)
    except ValueError:
        return False
    return True
