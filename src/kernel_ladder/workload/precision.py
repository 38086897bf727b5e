"""The precision classes. Each is a promise about the answer, in error and in range, kept by any arithmetic."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True)
class Precision:
    name: str
    dtype: str | None  # in which floating-point inputs and outputs may be kept; None leaves them as they are
    bits: float  # significant ones, in an operand
    exponent_bits: float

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
    )
}


def satisfies(offered: str, wanted: str) -> bool:
    """Whether an answer of one class keeps the promise of another. Neither of fp16 and bf16 keeps the other's."""
    have, need = PRECISIONS[offered], PRECISIONS[wanted]
    return have.bits >= need.bits and have.exponent_bits >= need.exponent_bits


def is_floating(dtype: DTypeLike) -> bool:
    """True for NumPy's real floating types and for those of ml_dtypes."""
    try:
        ml_dtypes.finfo(np.dtype(dtype))
    except ValueError:
        return False
    return np.dtype(dtype).kind != "c"


def is_number_type(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" or dtype.type.__module__.startswith("ml_dtypes")


def storage_type(precision: str, dtype: DTypeLike) -> np.dtype:
    """The type in which a variant of this class may have an array of `dtype`."""
    return np.dtype(PRECISIONS[precision].dtype or dtype) if is_floating(dtype) else np.dtype(dtype)


def precision_of(*dtypes: DTypeLike) -> str:
    """The class of the narrowest floating type among these; `exact` if there is none."""
    bits = min((ml_dtypes.finfo(dtype).nmant + 1 for dtype in dtypes if is_floating(dtype)), default=np.inf)
    by_bits = (name for name, precision in PRECISIONS.items() if name != "tf32" and precision.bits <= bits)
    return next(by_bits, "bf16")
