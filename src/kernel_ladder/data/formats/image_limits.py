"""The largest image set that the readers take. docs/datasets.md lists these."""

from pathlib import Path

from kernel_ladder.errors import InputError

MAX_SAMPLES = 10_000_000
MAX_IMAGE_PIXELS = 512 * 512
MAX_TOTAL_PIXELS = 4 << 30
MAX_CLASSES = 1000


def check_size(path: Path, samples: int, pixels: int) -> None:
    for count, limit, what in (
        (samples, MAX_SAMPLES, "samples"),
        (pixels, MAX_IMAGE_PIXELS, "pixels an image"),
        (samples * pixels, MAX_TOTAL_PIXELS, "pixels in all"),
    ):
        if count > limit:
            raise InputError(f"{path}: {count:,} {what} is over the limit of {limit:,}")
