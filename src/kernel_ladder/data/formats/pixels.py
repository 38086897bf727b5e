"""Pixel columns to bytes, from whichever of 0..255, 0..1 and -1..1 the file uses, or from 0..pixel_max."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.formats.image_limits import MAX_TOTAL_PIXELS
from kernel_ladder.data.formats.table import Block, Table
from kernel_ladder.data.warning import warn
from kernel_ladder.errors import InputError

_ROUNDING = 1e-3  # how far printed floats may stray from a whole number or the end of a scale


class Scale(NamedTuple):
    black: float
    white: float

    def __str__(self) -> str:
        return f"{self.black:g}..{self.white:g}"


BYTES, UNIT, SIGNED = Scale(0, 255), Scale(0, 1), Scale(-1, 1)


def chosen_scale(pixel_max: float | None) -> Scale | None:
    return None if pixel_max is None else Scale(0, pixel_max)


def warn_if_dim(path: Path, brightest: int) -> None:
    if 0 < brightest < 128:
        warn(
            f"{path}: the brightest pixel is {brightest}, but the pixels are read as {BYTES}. "
            f"If {brightest} is white, set pixel_max={brightest}; if 255 is, pixel_max=255 silences this"
        )


@dataclass
class _Evidence:
    """What the pixels read so far say about their scale."""

    above_one: str = ""  # the first such pixel and its line
    below_zero: str = ""
    negatives: int = 0
    zeros: int = 0

    def add(self, pixels: NDArray[np.float32], table: Table, block: Block) -> Scale:
        if not self.above_one:
            above, below = pixels > 1 + _ROUNDING, pixels < -_ROUNDING
            self.above_one = _first(above, pixels, table, block)
            self.below_zero = self.below_zero or _first(below, pixels, table, block)
            self.negatives += int(np.count_nonzero(below))
            self.zeros += int(np.count_nonzero(pixels == 0))
        return BYTES if self.above_one else SIGNED if self.below_zero else UNIT


def _first(where: NDArray[np.bool_], pixels: NDArray[np.float32], table: Table, block: Block) -> str:
    row, column = divmod(int(where.argmax()), where.shape[1])
    return f"{table.row_word} {block.lines[row]} has {pixels[row, column]:g}" if where[row, column] else ""


def read_pixels(table: Table, columns: list[int], scale: Scale | None = None) -> NDArray[np.uint8]:
    """Read the columns as rows × columns bytes, on the given scale or else the one that the values show."""
    evidence = _Evidence()
    # Nearly always one pass: it starts again only if a later block shows a wider scale than the first.
    while (content := _read_on_one_scale(table, columns, scale, evidence)) is None:
        evidence.negatives = evidence.zeros = 0
    # Zero is mid-grey in -1..1, so it is rare there. One stray sign must not rescale a file of 0..1.
    rare = evidence.negatives < max(evidence.zeros, len(content) / 1000)
    if evidence.below_zero and rare:
        raise InputError(
            f"{table.path}: {evidence.below_zero}, which is outside {UNIT}, "
            f"but too few pixels are negative for a scale of {SIGNED}"
        )
    pixels = np.frombuffer(content, np.uint8).reshape(-1, len(columns))
    if evidence.above_one:
        warn_if_dim(table.path, int(pixels.max()))
    return pixels


def _read_on_one_scale(table: Table, columns: list[int], given: Scale | None, evidence: _Evidence) -> bytearray | None:
    content, used = bytearray(), None
    for block in table.blocks():
        pixels = block.values.take(columns, axis=1)
        scale = given or evidence.add(pixels, table, block)
        if used not in (None, scale):
            return None
        used = scale
        wrong = (pixels < scale.black - _ROUNDING) | (pixels > scale.white + _ROUNDING)
        if scale is BYTES:
            wrong |= np.abs(pixels - np.rint(pixels)) > _ROUNDING
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            kind = "a whole number in" if scale is BYTES else "in"
            reason = f" (the scale, since {evidence.above_one})" if evidence.above_one else ""
            cause = f"holds the pixel {pixels[row, column]:g}, which is not {kind} {scale}{reason}"
            if pixels[row, column] > 0:
                cause += "; set pixel_max to the value of white"
            raise table.error(block.lines[row], f"{table.describe(columns[column])} {cause}")
        levels = (pixels - scale.black) * (255 / (scale.white - scale.black))
        content += np.rint(levels).astype(np.uint8).tobytes()
        if len(content) > MAX_TOTAL_PIXELS:
            raise table.error(block.lines[-1], f"is past the limit of {MAX_TOTAL_PIXELS:,} pixels in all")
    return content
