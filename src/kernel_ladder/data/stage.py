"""The data stage: source → one-hot CSVs → arrays.

Each dataset has a small source file that names it and its content. Snakemake watches that file and not the
user's, so an edit reruns the stage and a touch does not, and no user's path reaches a pattern or a shell.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.dataset import canonical_name, known_name, source_path, write_arrays
from kernel_ladder.data.discovery import IMAGE_SIZE, Source, discover
from kernel_ladder.data.download import DOWNLOADS
from kernel_ladder.data.loading import OPTIONS, load_dataset
from kernel_ladder.errors import LadderError, choose
from kernel_ladder.files import atomic_path, file_digest, write_text

LAYOUTS = ("rows", "flat")
_BLOCK = 1 << 18  # values at a time
_INTEGERS = [str(value) for value in range(256)]


def check_dataset(name: str, config: Mapping[str, Any]) -> None:
    """Raise InputError now if a user's dataset is broken, and otherwise bring its source file up to date.

    The Snakefile calls this, because a failed job cannot set Snakemake's exit status.
    """
    if known_name(name):
        return
    source, path = discover(name, config.get("dataset_split")), source_path(name)
    facts = {"dataset": canonical_name(name), "options": {key: config.get(key) for key in OPTIONS[source.kind]}}
    try:
        # Sizes first, so that a huge file that is new is refused before it is hashed.
        recorded = json.loads(path.read_bytes())
        if recorded["sizes"] == _sizes(source) and recorded == facts | _fingerprint(source):
            return
    except (OSError, ValueError, KeyError):
        pass
    load_dataset(name, config)
    try:
        _write_json(path, facts | _fingerprint(source))
    except OSError as error:
        raise LadderError(f"cannot write {path}: {error.strerror}") from None


def _sizes(source: Source) -> dict[str, list[int]]:
    return {role: [copy.stat().st_size for copy in copies] for role, copies in source.files.items()}


def _fingerprint(source: Source) -> dict[str, Any]:
    hashes = {role: [file_digest(copy) for copy in copies] for role, copies in source.files.items()}
    return {"sizes": _sizes(source), "xxh3": hashes}


def download_options(config: Mapping[str, Any]) -> str:
    """How to reach the mirrors, as one argument for a job."""
    return json.dumps({key: config[key] for key in ("mirrors", "download_timeout")})


def download_source(name: str, source_file: Path, config: Mapping[str, Any]) -> None:
    _remove_partial_files(DOWNLOADS / name)
    dataset = load_dataset(name, config)
    _write_json(source_file, {"dataset": name, "options": {}, "sha256": dataset.sha256})


def make_csvs(source_file: Path, folder: Path, layout: str, config: Mapping[str, Any]) -> None:
    layout = choose("csv_layout", layout, LAYOUTS)
    source = json.loads(source_file.read_bytes())
    dataset = load_dataset(source["dataset"], {**config, **source["options"]})
    if "xxh3" in source:  # Every result's key names this content, and the CSVs must not hold another.
        now = discover(source["dataset"], source["options"].get("dataset_split"))
        if source != source | _fingerprint(now):
            raise LadderError(f"{source['dataset']} changed after the run began; run again")
    # The folder reads as a dataset only once this file is back, so a mix of old and new never does.
    (folder / "train_x.csv").unlink(missing_ok=True)
    _remove_partial_files(folder)
    _write_json(folder / IMAGE_SIZE, {"height": dataset.height, "width": dataset.width})
    for part, x, y in (("test", dataset.test_x, dataset.test_y), ("train", dataset.train_x, dataset.train_y)):
        write_labels(folder / f"{part}_y.csv", y, dataset.classes, layout, part)
        write_pixels(folder / f"{part}_x.csv", x.reshape(-1, dataset.height, dataset.width), layout)


def make_arrays(csv_folder: Path, folder: Path) -> None:
    _remove_partial_files(folder)
    write_arrays(load_dataset(str(csv_folder.absolute()), {}), folder)


def _remove_partial_files(folder: Path) -> None:
    """A killed job leaves these. Snakemake's lock means that no other job is writing them."""
    for partial in folder.glob(".partial-*"):
        partial.unlink()


def _write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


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
    """Write a row a line under a header, or a value a line if there is none. `texts` spells each byte."""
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
