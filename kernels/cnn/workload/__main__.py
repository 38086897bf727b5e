"""The jobs of the rules in this ladder's folder."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder import InputError
from kernel_ladder.data import load_dataset

from .hdf5 import CLASSES, MAX_IMAGES, SIDE, write_model, write_test_set
from .network import forward, scale_pixels
from .training import BATCH, train


def make_model(data: Any, seed: int, path: Path) -> None:
    weights = train(data.train_x, data.train_y, seed)
    write_model(path, weights)
    count = len(data.test_y)
    batches = (scale_pixels(data.test_x[first : first + BATCH]) for first in range(0, count, BATCH))
    guesses = np.concatenate([forward(images, weights).logits.argmax(axis=1) for images in batches])
    print(f"{path}: {np.count_nonzero(guesses == data.test_y)}/{count} test images are classified correctly")


def make_test_set(data: Any, count: int, path: Path) -> None:
    """The first `count` test images, starting over if the dataset has fewer."""
    if not 1 <= count <= MAX_IMAGES:
        raise InputError(f"a test set holds 1 to {MAX_IMAGES:,} images, not {count:,}")
    chosen = np.arange(count) % len(data.test_y)
    write_test_set(path, scale_pixels(data.test_x[chosen]), data.test_y[chosen])
    print(f"{path}: {count} images, from a test set of {len(data.test_y)}")


def main(arguments: list[str] | None = None) -> int:
    jobs = {"model": make_model, "test-set": make_test_set}
    parser = argparse.ArgumentParser(prog="python -m kernel_ladder.shipped.cnn.workload")
    parser.add_argument("config", type=json.loads, help="the whole config as JSON, which names the dataset")
    parser.add_argument("job", choices=jobs)
    parser.add_argument("number", type=int, help="the model's seed, or the test set's count")
    parser.add_argument("output", type=Path)
    options = parser.parse_args(arguments)
    try:
        data = load_dataset(options.config["dataset"], options.config)
        if (data.height, data.width) != (SIDE, SIDE) or data.classes > CLASSES:
            raise InputError(
                f"cnn takes images of {SIDE} × {SIDE} in at most {CLASSES} classes, "
                f"but the dataset has {data.height} × {data.width} in {data.classes}"
            )
        jobs[options.job](data, options.number, options.output)
    except (InputError, OSError) as error:
        print(f"kernel-ladder: {error}", file=sys.stderr)
        return InputError.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
