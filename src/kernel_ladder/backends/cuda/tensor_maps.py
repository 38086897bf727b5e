"""Tensor maps: the descriptors through which a kernel copies tiles with TMA."""

import math
from collections.abc import Sequence

import numpy as np

from kernel_ladder.backends.base import Buffer
from kernel_ladder.backends.cuda.bindings import bindings, checked
from kernel_ladder.errors import VariantError

# A copy needs only the size of an element. A reduction needs its type, where the driver knows that.
TYPES = ("bfloat16", "float16", "float32", "float64", "int32", "int64")


def encode(
    buffer: Buffer,
    box: Sequence[int],
    swizzle: int,
    shape: Sequence[int] | None,
    strides: Sequence[int] | None,
    start: int,
    promotion: int,
) -> bytes:
    shape = buffer.shape if shape is None else shape
    if strides is None:
        layout = buffer.shape if len(shape) == len(buffer.shape) else shape
        strides = [math.prod(layout[axis + 1 :]) for axis in range(len(layout))]
    itemsize = buffer.dtype.itemsize
    if swizzle not in (0, 32, 64, 128):
        raise VariantError(f"a tensor map's swizzle is 0, 32, 64 or 128 bytes, not {swizzle}")
    if promotion not in (0, 64, 128, 256):
        raise VariantError(f"a tensor map's promotion is 0, 64, 128 or 256 bytes, not {promotion}")
    if not len(box) == len(shape) == len(strides) or strides[-1] != 1:
        raise VariantError(f"{buffer.name}: box, shape and strides need one length, and the last stride must be 1")
    if any(offset * itemsize % 16 for offset in (start, *strides[:-1])):
        raise VariantError(f"{buffer.name}: a tensor map's start and outer strides must be multiples of 16 bytes")
    if start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) >= buffer.size:
        raise VariantError(f"{buffer.name}: a tensor map of shape {tuple(shape)} reaches past the buffer's end")
    kind = buffer.dtype.name.upper() if buffer.dtype.name in TYPES else f"UINT{8 * itemsize}"
    fetched = f"L2_{promotion}B" if promotion else "NONE"
    encoded = bindings.cuTensorMapEncodeTiled(
        getattr(bindings.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        len(shape),
        buffer.at(start).address,
        [bindings.cuuint64_t(int(size)) for size in shape[::-1]],
        [bindings.cuuint64_t(int(stride) * itemsize) for stride in strides[-2::-1]],
        [bindings.cuuint32_t(int(size)) for size in box[::-1]],
        [bindings.cuuint32_t(1) for _ in shape],
        bindings.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(bindings.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"),
        getattr(bindings.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{fetched}"),
        bindings.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return np.array([int(word) for word in checked(encoded).opaque], np.uint64).tobytes()
