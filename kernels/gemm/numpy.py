# idea = "NumPy's matmul, which calls its BLAS on all cores."
# precision = "fp32"
# rung = 100
# peer = true
# parallel = true
# nominal_gflops = 30

import numpy as np


def solve(a: np.ndarray, b: np.ndarray, output: np.ndarray, n: int, k: int) -> None:
    # One tall product is faster than one for each matrix of the batch.
    np.matmul(a.reshape(-1, k), b, out=output.reshape(-1, n))
