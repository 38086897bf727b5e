"""Time and peak memory of `snakemake --cores 2 data`, on MNIST and on ten times as many images.

Needs 5 GB free in the temporary folder. The exit status is 1 if a target is missed.
"""

import resource
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from kernel_ladder import paths
from kernel_ladder.data import Dataset, load_dataset
from kernel_ladder.data.array_files import idx_header
from kernel_ladder.data.dataset import ARRAYS, KNOWN

DEFAULT_SECONDS, DEFAULT_BYTES = 30, 1.5e9
GROWTH, TIME_GROWTH, MEMORY_PER_PIXEL = 10, 12, 3


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # resident, summed over Snakemake and its jobs
    pixels: int


def write_idx(mnist: Dataset, copies: int, folder: Path) -> Path:
    for name, key in zip(KNOWN["mnist"], ARRAYS, strict=True):
        array = getattr(mnist, key)
        array = array.reshape(-1, 28, 28) if array.ndim == 2 else array
        with (folder / name).open("wb") as file:
            file.write(idx_header((copies * len(array), *array.shape[1:])))
            file.writelines([array.astype(np.uint8).tobytes()] * copies)
    return folder


def write_csv(mnist: Dataset, copies: int, folder: Path) -> Path:
    """With no header, which costs one more pass to find the labels."""
    rows = np.column_stack([mnist.train_y.astype(np.uint8), mnist.train_x])
    text = "".join(",".join(map(str, row.tolist())) + "\n" for row in rows)
    with (folder / "digits.csv").open("w") as file:
        file.writelines([text] * copies)
    return folder / "digits.csv"


def resident_bytes(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total


def measure(label: str, dataset: str | Path) -> Cost:
    command = [sys.executable, "-m", "snakemake", "-s", f"{paths.ROOT}/Snakefile", "--cores", "2", "data"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic(), 0
        run = psutil.Popen([*command, "--config", f"dataset={dataset}"], cwd=folder, stdout=log, stderr=log)
        while run.poll() is None:
            peak = max(peak, resident_bytes(run))
            time.sleep(0.02)
        seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        if run.returncode:
            log.seek(0)
            sys.exit(log.read())
        pixels = sum(np.load(file, mmap_mode="r").size for file in Path(folder).glob("data/arrays/*/*_x.npy"))
    cost = Cost(seconds, sum(after[:2]) - sum(before[:2]), peak, pixels)
    print(
        f"{label:<10} {pixels / 1e6:4.0f} MB of pixels {seconds:6.1f} s ({cost.cpu_seconds:5.1f} s of CPU)"
        f"   peak {peak / 1e6:5.0f} MB"
    )
    return cost


def check(what: str, value: float, target: float) -> bool:
    print(f"  {what}: {value:.2f}, target at most {target:g}: {'met' if value <= target else 'MISSED'}")
    return value <= target


def main() -> int:
    default = measure("default", "mnist")
    met = [
        check("seconds", default.seconds, DEFAULT_SECONDS),
        check("peak GB", default.peak_bytes / 1e9, DEFAULT_BYTES / 1e9),
    ]
    mnist = load_dataset("mnist", {})
    for form, write in (("IDX", write_idx), ("CSV", write_csv)):
        with tempfile.TemporaryDirectory() as folder:
            small, large = (measure(f"{form} × {n}", write(mnist, n, Path(folder))) for n in (1, GROWTH))
        met.append(check("growth in time", large.seconds / small.seconds, TIME_GROWTH))
        met.append(check("peak / pixels", large.peak_bytes / large.pixels, MEMORY_PER_PIXEL))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
