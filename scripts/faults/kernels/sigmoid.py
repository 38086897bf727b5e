import numpy as np


def solve(x, FAULT):
    # Fault 1: infinity over infinity. https://github.com/clab/dynet/issues/1525
    return np.exp(x) / (1 + np.exp(x)) if FAULT == 1 else 1 / (1 + np.exp(-x))
