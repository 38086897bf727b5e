import numpy as np


def solve(x, FAULT):
    bits = x.view("uint32")
    # Fault 1: a radix key whose bits are flipped wrongly. https://github.com/m4rs-mt/ILGPU/issues/642
    keys = bits ^ 0x80000000 if FAULT == 1 else np.where(bits >> 31, ~bits, bits ^ 0x80000000)
    return x[np.argsort(keys)]
