import ml_dtypes
import numpy as np


def solve(x, FAULT):
    scale = np.abs(x).max(1) / 448
    # Fault 1: a row of zeros has a scale of 0. https://github.com/huggingface/kernels-community/issues/681
    scale = scale if FAULT == 1 else np.maximum(scale, 1e-12)
    return {"quantized": (x / scale[:, None]).astype(ml_dtypes.float8_e4m3fn), "scale": scale}
