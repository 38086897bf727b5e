"""Small labelled image sets, and plain writers for them that share no code with the readers."""

import gzip
import struct

import numpy as np

IDX_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def digits(samples=40, height=6, width=6, classes=10, seed=0):
    """Images with black first and last pixels, as MNIST's are, and labels that use every class."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 256, (samples, height, width), np.uint8)
    images[rng.random(images.shape) < 0.5] = 0
    images[:, 0, 0] = images[:, -1, -1] = 0
    return images, rng.permutation(np.arange(samples) % classes).astype(np.uint8)


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx_folder(folder, arrays=None, names=IDX_NAMES, packed=False):
    arrays = arrays or (*digits(), *digits(20, seed=1))
    for name, array in zip(names, arrays, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(idx_bytes(array)) if packed else idx_bytes(array))
    return arrays


def csv_text(*columns, header=None, delimiter=","):
    """Each of `columns` is one column, or a block of columns, with a row for each sample."""
    blocks = [np.reshape(block, (len(block), -1)).tolist() for block in columns]
    rows = [[value for part in parts for value in part] for parts in zip(*blocks, strict=True)]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in ([header] if header else []) + rows)


def pixel_names(count=36):
    return [f"pixel{index}" for index in range(count)]


def mutate(content, edits):
    """Apply (position, bytes removed, bytes inserted) edits."""
    for position, removed, inserted in edits:
        position %= len(content) + 1
        content = content[:position] + inserted + content[position + removed :]
    return content
