"""The stage's jobs without Snakemake: their output, what reruns them, and what an interruption leaves."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from sample_images import IDX_NAMES, csv_text, digits, write_idx_folder

from kernel_ladder.data import arrays_path, check_dataset, load_dataset, stage
from kernel_ladder.data.dataset import read_arrays, source_path
from kernel_ladder.data.stage import LAYOUTS, write_labels, write_pixels
from kernel_ladder.errors import InputError, LadderError
from kernel_ladder.files import file_sha256

CONFIG = {"label_column": None, "test_fraction": 0.15, "seed": 0}
CSVS, ARRAYS = Path("csv"), Path("arrays")
# Of the files that the Johns Hopkins EN605.617 project's programs read.
FLAT_MNIST = {
    "train_x": "0f892391e605646d407e5c0572f362e4d2e6ef74b0b6ca8557919fa307f11add",
    "train_y": "e87ce5808381226307d48b52ed50d7b7188b2c34c6f91f11e7c10d2ba355fe6d",
    "test_x": "63dd25e440c0895bb87d7e446d3ed2e7a25e6eda466e241b06a85fced3ca4f0c",
    "test_y": "73cf7afa08b837b5adb217cee86a95fc84fe4230a0575a00ca581ea465bb40bb",
}


def run_stage(name, layout="rows"):
    check_dataset(name, CONFIG)
    stage.make_csvs(source_path(name), CSVS, layout, {})
    stage.make_arrays(CSVS, ARRAYS)
    return read_arrays(ARRAYS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_arrays_are_the_source(layout):
    write_idx_folder(Path("idx"), (*digits(9, 2, 8, 3), *digits(5, 2, 8, 2)))
    made = run_stage("idx", layout)
    assert (made.sha256, made.height, made.width, made.classes) == (load_dataset("idx", {}).sha256, 2, 8, 3)


@pytest.mark.parametrize("name", [pytest.param("train_x", marks=pytest.mark.opt_in), *list(FLAT_MNIST)[1:]])
def test_flat_mnist_byte_for_byte(name):
    array, path = getattr(load_dataset("mnist", {}), name), Path("flat.csv")
    if name.endswith("x"):
        write_pixels(path, array.reshape(-1, 28, 28), "flat")
    else:
        write_labels(path, array, 10, "flat", name.removesuffix("_y"))
    assert file_sha256(path) == FLAT_MNIST[name]
    path.unlink()


def test_a_dataset_that_is_edited_after_planning_makes_no_csvs():
    write_idx_folder(Path("idx"), (*digits(9, 2, 8, 3), *digits(5, 2, 8, 2)))
    check_dataset("idx", CONFIG)
    write_idx_folder(Path("idx"), (*digits(9, 2, 8, 2), *digits(5, 2, 8, 2)))
    with pytest.raises(LadderError, match="changed after the run began"):
        stage.make_csvs(source_path("idx"), CSVS, "rows", {})
    assert not CSVS.exists()
    assert run_stage("idx").classes == 2


def source_is_rewritten(name, **config):
    os.utime(source_path(name), ns=(0, 0))
    check_dataset(name, CONFIG | config)
    return source_path(name).stat().st_mtime_ns != 0


def test_the_source_file_changes_only_with_the_data():
    arrays = write_idx_folder(Path("idx"))
    check_dataset("idx", CONFIG)
    labels = Path("idx", IDX_NAMES[3])
    labels.touch()
    Path("idx/notes.txt").write_text("not data")
    assert not source_is_rewritten("./idx/", seed=1, label_column="last")

    times = labels.stat()
    write_idx_folder(Path("idx"), (*arrays[:3], arrays[3][::-1]))
    os.utime(labels, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert source_is_rewritten("idx")

    Path("one.csv").write_text(csv_text(arrays[1], arrays[0]))
    check_dataset("one.csv", CONFIG)
    assert not source_is_rewritten("one.csv")
    assert source_is_rewritten("one.csv", seed=1)


def test_a_broken_edit_is_refused_every_time():
    write_idx_folder(Path("idx"))
    check_dataset("idx", CONFIG)
    os.truncate(Path("idx", IDX_NAMES[0]), 100)
    for _ in range(2):
        with pytest.raises(InputError, match="cut off"):
            check_dataset("idx", CONFIG | {"dataset_arrays": {"idx": arrays_path("idx")}})


def job(kind, *prelude, **options):
    arguments = {"csv": [source_path("idx"), CSVS / "file"], "arrays": [CSVS / "file", ARRAYS / "file"]}[kind]
    script = "; ".join([*prelude, "from kernel_ladder.data.__main__ import main", "exit(main())"])
    command = [sys.executable, "-B", "-c", script, kind, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def assert_recovers_from_old_data(kind):
    with pytest.raises(InputError):
        load_dataset(str(CSVS), CONFIG) if kind == "csv" else read_arrays(ARRAYS)
    assert run_stage("idx").sha256 == load_dataset("idx", {}).sha256
    assert not list(Path().rglob(".partial*"))


@pytest.fixture
def edited_after_a_run():
    write_idx_folder(Path("idx"), (*digits(400), *digits(20)))
    run_stage("idx")
    write_idx_folder(Path("idx"), (*digits(400, seed=2), *digits(20, seed=3)))
    check_dataset("idx", CONFIG)


@pytest.mark.parametrize("kind", ["csv", "arrays"])
def test_running_out_of_space(edited_after_a_run, kind):
    done = job(kind, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)))
    assert (done.returncode, done.stderr) == (1, f"kernel-ladder: cannot write to {kind}: File too large\n")
    assert not list(Path().rglob(".partial*"))
    assert_recovers_from_old_data(kind)


@pytest.mark.parametrize("kind", ["csv", "arrays"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_job_stopped_before_its_fourth_file_is_complete(edited_after_a_run, kind, stop):
    stop_on_fourth_sync = (
        "import itertools, os, signal; count = itertools.count(1); "
        f"os.fsync = lambda _: next(count) == 4 and signal.raise_signal({stop.value})"
    )
    done = job(kind, stop_on_fourth_sync)
    assert (done.returncode, done.stderr) == (-stop if stop == signal.SIGKILL else 130, "")
    assert len(list(Path().rglob(".partial*"))) == (stop == signal.SIGKILL)
    assert_recovers_from_old_data(kind)
