# idea = "Three NumPy operations in place, on pieces that stay in cache."
# precision = "fp32"
# rung = 100
# peer = true
# nominal_gflops = 0.5

import numpy as np

PIECE = 1 << 16  # pixels


def solve(pixels: np.ndarray, output: np.ndarray) -> None:
    for start in range(0, len(pixels), PIECE):
        values = output[start : start + PIECE]
        np.multiply(pixels[start : start + PIECE], np.float32(2 / 255), out=values)
        values -= 1
        values.clip(-1, 1, out=values)
