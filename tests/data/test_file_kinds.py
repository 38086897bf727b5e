"""Datasets in the forms in which they are published, and files that are none."""

import bz2
import gzip
import io
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from sample_images import IDX_NAMES, csv_text, digits, idx_bytes, mutate, pixel_names, write_idx_folder

from kernel_ladder.data import check_dataset, load_dataset, stage
from kernel_ladder.data.dataset import ARRAYS, make_dataset, read_arrays, source_path
from kernel_ladder.data.opening import warn
from kernel_ladder.errors import InputError

CONFIG = {"label_column": None, "test_fraction": 0.15, "seed": 0}
(X, Y), (TEST_X, TEST_Y) = digits(), digits(10, seed=1)
FOUR = (X, Y, TEST_X, TEST_Y)
KERAS = ("x_train", "y_train", "x_test", "y_test")
HEADER = ["label", *pixel_names()]


@pytest.fixture(autouse=True)
def nothing_warned_yet():
    warn.cache_clear()


def load(name=".", **config):
    return load_dataset(name, CONFIG | config)


def assert_is(dataset, arrays=FOUR):
    assert (dataset.sha256, dataset.height, dataset.width) == (make_dataset(*arrays).sha256, *arrays[0].shape[1:])


def assert_is_split_from(dataset, images=X, labels=Y):
    order = np.random.default_rng(0).permutation(40)
    assert_is(dataset, (images[order[6:]], labels[order[6:]], images[order[:6]], labels[order[:6]]))


def png(image, mode="L"):
    file = io.BytesIO()
    Image.fromarray(image).convert(mode).save(file, "PNG")
    return file.getvalue()


def write_parquet(name, images=X, labels=Y, cell=lambda image: {"bytes": png(image), "path": None}, **others):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": [cell(image) for image in images], "label": labels, **others}), name)


@pytest.mark.parametrize(
    ("names", "images", "labels"),
    [
        (KERAS, np.asarray, np.asarray),
        (("X_train", "Y_train", "X_test", "Y_test"), lambda x: x.reshape(len(x), -1) / 255, lambda y: np.eye(10)[y]),
        (("train_images", "train_labels", "test_images", "test_labels"), lambda x: x[..., None], lambda y: y[:, None]),
        (ARRAYS, lambda x: np.asfortranarray(x[:, None] / 127.5 - 1), lambda y: y.astype(str)),
    ],
    ids=["Keras", "flat and one-hot", "MedMNIST", "channel first"],
)
def test_npz(names, images, labels, capsys):
    arrays = (images(X), labels(Y), images(TEST_X), labels(TEST_Y))
    np.savez_compressed("mnist.npz", **dict(zip(names, arrays, strict=True)), val_images=X[:3], val_labels=Y[:3])
    assert_is(load("mnist.npz"))
    assert_is(load())
    assert capsys.readouterr().err == ""


def test_an_undivided_npz_is_split():
    np.savez("named.npz", target=Y, data=X)
    np.savez("unnamed.npz", X, Y)
    assert_is_split_from(load("named.npz"))
    assert_is_split_from(load("unnamed.npz"))


def test_npz_test_images_without_labels_are_left_out_with_a_note(capsys):
    np.savez("a.npz", x_train=X, y_train=Y, x_test=TEST_X)
    assert_is_split_from(load())
    assert "only x_train and y_train are read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("save", "names"),
    [
        (np.save, KERAS),
        (np.savez, [f"kmnist-{part}-{side}" for part in ("train", "test") for side in ("imgs", "labels")]),
    ],
)
def test_a_numpy_file_for_each_array(save, names):
    for name, array in zip(names, FOUR, strict=True):
        save(name, array)
    assert_is(load())


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": X, "b": Y}, "holds the arrays a, b; expected x_train"),
        ({"x": X, "y": Y[1:]}, r"\[x\]: has 40 images, but .*\[y\] has 39"),
        ({"x": np.stack([X] * 3, -1), "y": Y}, "convert colour to grey"),
        ({"x": X[:0], "y": Y[:0]}, r"shape \(0,\)"),
        ({"x": X, "y": Y.astype(object)}, "holds Python objects"),
        ({"x": X, "y": ["cat"] * 40}, "number the classes"),
        ({"x": X, "y": Y - 0.5}, r"\[y\], row 1: the label"),
        ({"x": X * 257.0, "y": Y}, "row 1: .* set pixel_max"),
        ({"x": X * np.nan, "y": Y}, "not a finite number"),
        ({"x": np.zeros(40 << 20, np.uint8), "y": Y}, "200 times its size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_npz(arrays, cause):
    np.savez_compressed("a.npz", **arrays)
    with pytest.raises(InputError, match=f"a.npz.*{cause}"):
        load("a.npz")


@pytest.mark.parametrize("form", ["{}-0000{}-of-00002", "data/{}-0000{}-of-00002-{}", "mnist/{}/000{}"])
def test_hugging_faces_folders(form):
    write_parquet(form.format("train", 1, "9f") + ".parquet", X[25:], Y[25:])
    write_parquet(form.format("train", 0, "c4") + ".parquet", X[:25], Y[:25])
    assert_is_split_from(load())
    write_parquet(form.format("test", 0, "07") + ".parquet", TEST_X, TEST_Y)
    write_parquet(form.format("validation", 0, "aa") + ".parquet", X[:3], Y[:3])
    Path("README.md").write_text("A dataset card")
    assert_is(load())


@pytest.mark.parametrize("cell", [png, lambda x: png(x, "RGB"), np.ndarray.tolist, lambda x: x.ravel() / 255])
def test_one_parquet_file(cell):
    write_parquet("train.parquet", cell=cell, writer=np.arange(40) % 2, source=["scan"] * 40)
    assert_is_split_from(load("train.parquet"))
    assert_is_split_from(load("train.parquet", label_column="writer"), labels=np.arange(40) % 2)


def test_parquet_with_a_column_for_each_pixel():
    pd.DataFrame(np.c_[Y, X.reshape(40, -1)], np.arange(40) ** 2, HEADER).to_parquet("all.parquet")
    assert_is_split_from(load())


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (None, "the image is missing"),
        (png(X[1])[:60], "the image is missing, damaged"),
        (png(X[1, :3]), "the image is 3 × 6, but the first is 6 × 6"),
        (png(np.stack(X[:3], -1), "RGB"), "the image is in colour"),
    ],
    ids=range(4),
)
def test_a_wrong_image_in_parquet(second, cause):
    write_parquet("a.parquet", [png(X[0]), second], Y[:2], cell=lambda cell: cell)
    with pytest.raises(InputError, match=f"a.parquet, row 2: {cause}"):
        load()


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 9999), st.sampled_from([1, 1, 9999]), st.binary(max_size=1))))
def test_a_damaged_file_loads_or_raises_our_error(as_npz, edits):
    path = Path("a.npz")
    np.savez_compressed(path, x=X[:4], y=Y[:4]) if as_npz else write_parquet(path, X[:4], Y[:4])
    path.write_bytes(mutate(path.read_bytes(), edits))
    try:
        assert len(load("a.npz").train_y) == 3
    except InputError as error:
        assert "a.npz" in str(error)


def test_qmnists_class_is_the_first_of_eight_columns():
    def write(part, images, labels):
        table = np.c_[labels, np.full((len(labels), 7), 300)].astype(">i4")
        content = struct.pack(">3I", 0xC02, *table.shape) + table.tobytes()
        Path(f"qmnist-{part}-labels-idx2-int.gz").write_bytes(gzip.compress(content))
        Path(f"qmnist-{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(images)))

    write("train", X, Y)
    write("test", TEST_X, TEST_Y)
    assert_is(load())
    write("test", TEST_X, np.full(10, 256))
    with pytest.raises(InputError, match="has the label 256"):
        load()


@pytest.mark.parametrize(
    ("has_header", "label_column"), [(True, None), (True, "label"), (False, None), (False, "first")]
)
def test_kaggles_unlabelled_test_file_is_left_out_with_a_note(has_header, label_column, capsys):
    Path("train.csv").write_text(csv_text(Y, X, header=has_header and HEADER))
    Path("test.csv").write_text(csv_text(TEST_X, header=has_header and HEADER[1:]))
    Path("sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    assert_is_split_from(load(label_column=label_column))
    assert "test.csv: has no labels, so the test images are split off train.csv" in capsys.readouterr().err


def write_split(form, split, arrays):
    if form == "idx":
        write_idx_folder(Path("emnist"), arrays, [f"emnist-{split}-{n.replace('t10k', 'test')}" for n in IDX_NAMES])
        return
    for part, images, labels in (("train", *arrays[:2]), ("test", *arrays[2:])):
        if form == "csv":
            Path("emnist").mkdir(exist_ok=True)
            Path(f"emnist/emnist-{split}-{part}.csv").write_text(csv_text(labels, images))
        else:
            write_parquet(f"emnist/{split}/{part}-00000-of-00001.parquet", images, labels)


@pytest.mark.parametrize("form", ["idx", "csv", "parquet"])
def test_a_split_is_chosen_by_name(form):
    splits = {
        name: (*digits(seed=seed), *digits(10, seed=seed)) for seed, name in enumerate(["digits", "letters", "mnist"])
    }
    for name, arrays in splits.items():
        write_split(form, name, arrays)
    with pytest.raises(InputError, match=r"emnist: holds the splits digits, letters, mnist; .* dataset_split=digits"):
        load("emnist")
    with pytest.raises(InputError, match=r"'leters'; choose from: digits, letters, mnist$"):
        load("emnist", dataset_split="leters")
    for name, arrays in splits.items():
        assert_is(load("emnist", dataset_split=name.upper()), arrays)


@pytest.mark.parametrize("form", ["csv", "idx", "npz"])
def test_pixels_on_another_scale(form, capsys):
    levels = X % 17
    if form == "csv":
        for name in ("train.csv", "test.csv"):
            Path(name).write_text(csv_text(Y, levels))
    elif form == "idx":
        write_idx_folder(Path(), (levels, Y) * 2)
    else:
        np.savez("a.npz", **dict(zip(KERAS, (levels, Y) * 2, strict=True)))
    assert_is(load(pixel_max=16), (np.rint(levels / 16 * 255).astype(np.uint8), Y) * 2)
    assert_is(load(pixel_max=255), (levels, Y) * 2)
    assert capsys.readouterr().err == ""
    with pytest.raises(InputError, match=r"the brightest pixel is 16.*pixel_max=16, or pixel_max=255 if"):
        load()
    with pytest.raises(InputError, match=r"holds the pixel 16, which is not in 0\.\.15"):
        load(pixel_max=15)


def test_dim_pixels_that_were_divided_by_255_are_in_doubt_too():
    np.savez("a.npz", **dict(zip(KERAS, (X % 17 / 255, Y) * 2, strict=True)))
    with pytest.raises(InputError, match=r"pixel_max=0\.0627451, or pixel_max=1 if"):
        load()
    assert load(pixel_max=0.0627451).train_x.max() == 255
    assert_is(load(pixel_max=1), (X % 17, Y) * 2)


def test_a_change_of_split_or_scale_remakes_the_dataset():
    write_split("idx", "digits", (X % 17, Y) * 2)
    write_split("idx", "letters", (X % 16, Y) * 2)
    made = set()
    for split, pixel_max in [("digits", 255), ("digits", 16), ("letters", 16)]:
        config = CONFIG | {"dataset_split": split, "pixel_max": pixel_max}
        check_dataset("emnist", config)
        stage.make_csvs(source_path("emnist"), Path("csv"), "rows", {})
        stage.make_arrays(Path("csv"), Path("arrays"))
        assert read_arrays(Path("arrays")).sha256 == load_dataset("emnist", config).sha256
        made.add(read_arrays(Path("arrays")).sha256)
    assert len(made) == 3


def test_pixels_that_make_no_square_are_warned_of_once(capsys):
    images, labels = digits(height=3, width=5)
    sized = [f"{row}x{column}" for row in range(1, 4) for column in range(1, 6)]
    Path("a.csv").write_text(csv_text(labels, images, header=["label", *sized]))
    assert (load().height, capsys.readouterr().err) == (3, "")
    Path("a.csv").write_text(csv_text(labels, images, header=HEADER[:16]))
    assert (load().height, load().width) == (1, 15)
    assert capsys.readouterr().err.count("a.csv: its 15 pixels make no square, so each image is read as 1 × 15") == 1


@pytest.mark.parametrize("side", [3, 6])
def test_an_empty_last_column_is_named_unless_it_is_for_remarks(side):
    images, labels = digits(40, side, side)
    header, empty = HEADER[: side * side + 1], [""] * 40
    Path("a.csv").write_text(csv_text(labels, images.reshape(40, -1)[:, :-1], empty, header=header))
    with pytest.raises(InputError, match=rf"line 2: column {side * side} \('{header[-1]}'\) is empty"):
        load()
    Path("a.csv").write_text(csv_text(images, empty, header=[*header[1:], "label"]))
    with pytest.raises(InputError, match=r"\('label'\) holds text or is empty"):
        load()
    Path("a.csv").write_text(csv_text(images, empty))
    with pytest.raises(InputError, match=f"and column {side * side} is empty"):
        load()
    Path("a.csv").write_text(csv_text(labels, images, empty, header=[*header, "remarks"]))
    assert_is_split_from(load(), images, labels)


def zipped(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, csv_text(Y, X))
    return file.getvalue()


OTHER_KINDS = {
    "a zip archive, to be unpacked": zipped("train.csv"),
    "a spreadsheet, to be saved as CSV": zipped("[Content_Types].xml"),
    "a PyTorch file": zipped("training/data.pkl"),
    "a tar archive": gzip.compress(tarfile.TarInfo("train.csv").tobuf()),
    "packed with bzip2": bz2.compress(csv_text(Y, X).encode()),
    "a Python pickle": gzip.compress(pickle.dumps(FOUR)),
    "a single picture": png(X[0]),
    "one of four IDX files": idx_bytes(X),
    "JSON": pd.DataFrame(X[:, 0]).to_json(orient="values").encode(),
    "an HTML": b"\n<!DOCTYPE html>\n<p>Please log in",
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "binary data": b"\x07\0\x07\0\0\0",
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_another_kind_of_file_is_told_what_it_is_and_what_we_accept(kind):
    Path("digits.csv").write_bytes(OTHER_KINDS[kind])
    with pytest.raises(InputError, match=f"digits.csv.* {kind}.* A dataset is a CSV, Parquet or .npz file"):
        load("digits.csv")
