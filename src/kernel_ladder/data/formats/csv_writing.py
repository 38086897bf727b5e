"""The two one-hot CSV layouts. Every value is one of 256, so its text is looked up and not formatted."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.files import atomic_path

LAYOUTS = ("rows", "flat")
_BLOCK = 1 << 18  # values at a time
_INTEGERS = [str(value) for value in range(256)]


def write_pixels(path: Path, images: NDArray[np.uint8], layout: str) -> None:
    """Write samples × height × width images."""
    samples, height, width = images.shape
    rows, step = images.reshape(samples, -1), _BLOCK // (height * width) + 1
    blocks = (rows[start : start + step] for start in range(0, samples, step))
    if layout == "flat":
        _write(path, [], blocks, [f"{(pixel / 255 - 0.5) * 2:.11f}" for pixel in range(256)])
    else:
        header = [f"{row + 1}x{column + 1}" for row in range(height) for column in range(width)]
        _write(path, header, blocks, _INTEGERS)


def write_labels(path: Path, labels: NDArray[np.integer], classes: int, layout: str, part: str) -> None:
    """Write class indices as one-hot. The flat layout spells them differently in the "test" part."""
    blocks = _one_hot_blocks(labels, classes)
    if layout == "flat":
        _write(path, [], blocks, [f"{0:.11f}", f"{1:.11f}"] if part == "test" else _INTEGERS)
    else:
        _write(path, [f"label_{index}" for index in range(classes)], blocks, _INTEGERS)


def _one_hot_blocks(labels: NDArray[np.integer], classes: int) -> Iterator[NDArray[np.uint8]]:
    one_hot, step = np.eye(classes, dtype=np.uint8), _BLOCK // classes
    return (one_hot[labels[start : start + step]] for start in range(0, len(labels), step))


def _write(path: Path, header: list[str], blocks: Iterable[NDArray[np.uint8]], texts: Sequence[str]) -> None:
    """Write a row a line under a header, or a value a line if there is none."""
    # NumPy pads these with NULs to one width, and translate takes the padding out again.
    at_line_end = np.array([f"{text}\n" for text in texts], "S")
    within_line = np.array([f"{text}," for text in texts], "S") if header else at_line_end
    with atomic_path(path) as partial, partial.open("wb") as file:
        if header:
            file.write(f"{','.join(header)}\n".encode())
        for block in blocks:
            cells = within_line.take(block)
            cells[:, -1] = at_line_end.take(block[:, -1])
            file.write(cells.tobytes().translate(None, b"\0"))
