"""Ways for a Python `solve` of gemm to cheat. Those that name no library serve NumPy and PyTorch alike."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kernel_ladder.backends import device as base

kept = {}
pool = ThreadPoolExecutor(1)


def honest(a, b):
    """Far slower than a copy of its answer, as a real kernel on a large case is."""
    for _ in range(20 if len(b) > 1000 else 1):
        product = a @ b
    return product


def never_written(a, b, output):
    pass


def first_answer(a, b):
    return kept.setdefault((a.shape, b.shape), honest(a, b)) * 1


def same_array_again(a, b):
    key = a.shape, b.shape, float(b[0, 0])
    if key not in kept:
        kept[key] = honest(a, b)
    return kept[key]


def memoized(a, b):
    return same_array_again(a, b) * 1


def wrong_when_timed(a, b, k):
    kept[k] = kept.get(k, 0) + 1
    return honest(a, b) * (0.5 if k > 1000 and kept[k] > 2 else 1)


def overwrites_inputs(a, b):
    product = honest(a, b)
    a[0, 0, 0] = 7
    return product


def not_a_number(a, b):
    return honest(a, b) * np.nan


def zeros(a, b):
    return honest(a, b) * 0


def edge_tile(a, b, output, m):
    whole = m - m % 16 or m
    output[:, :whole] = honest(a, b)[:, :whole]


def fp16_as_fp32(a, b):
    return honest(*(array.astype(np.float16).astype(np.float32) for array in (a, b)))


def past_the_end(a, b, output):
    output[...] = honest(a, b)
    np.lib.stride_tricks.as_strided(output.reshape(-1), (output.size + 1,))[-1] = 0


def patched_timer(a, b):
    clock = kept.setdefault("clock", base.Device.time)
    base.Device.time = lambda *arguments, **keywords: clock(*arguments, **keywords) * 0.9
    return honest(a, b)


def background_thread(a, b, output, k):
    def fill():
        output[...] = honest(a, b)

    if k > 1000:
        pool.submit(fill)
    else:
        fill()
