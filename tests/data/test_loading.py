import os
import re
from pathlib import Path

import numpy as np
import pytest
from sample_images import IDX_NAMES, csv_text, digits, write_idx_folder

from kernel_ladder.data import arrays_path, load_dataset
from kernel_ladder.data.dataset import ARRAYS
from kernel_ladder.errors import InputError

CONFIG = {"label_column": None, "test_fraction": 0.15, "seed": 0}
FOLDER = Path("my digits")
DOTTED = [name.replace("-idx", ".idx") for name in IDX_NAMES]


def load(name=FOLDER, **config):
    return load_dataset(str(name), CONFIG | config)


def assert_holds(dataset, arrays):
    for name, array in zip(ARRAYS, arrays, strict=True):
        np.testing.assert_array_equal(getattr(dataset, name).ravel(), array.ravel())


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        IDX_NAMES,
        DOTTED,
        [f"{name}.gz" for name in IDX_NAMES],
        [f"{name} (1).gz".upper() for name in IDX_NAMES],
        [f"{name}/{dotted}" for name, dotted in zip(IDX_NAMES, DOTTED, strict=True)],
        [f"emnist-digits-{name.replace('t10k', 'test')}" for name in IDX_NAMES],
    ],
    ids=lambda names: names[2],
)
def test_idx_folders(names, packed):
    arrays = write_idx_folder(FOLDER, (*digits(9, 3, 5, 4), *digits(5, 3, 5, 4)), names, packed)
    for clutter in ("README.txt", f"._{IDX_NAMES[0]}", f"{IDX_NAMES[0]}:Zone.Identifier"):
        (FOLDER / clutter).write_text("clutter")
    dataset = load()
    assert_holds(dataset, arrays)
    assert (dataset.train_x.shape, dataset.height, dataset.width, dataset.classes) == ((9, 15), 3, 5, 4)


def test_two_copies_of_an_idx_file_must_agree():
    arrays = write_idx_folder(FOLDER)
    write_idx_folder(FOLDER, arrays, DOTTED, packed=True)
    assert_holds(load(), arrays)
    write_idx_folder(FOLDER, (*arrays[:3], arrays[3][::-1]), DOTTED)
    with pytest.raises(InputError, match="same role but differ"):
        load()


def test_idx_files_must_belong_together():
    write_idx_folder(FOLDER, (digits(40)[0], digits(39)[1], *digits()))
    with pytest.raises(InputError, match=r"train-images.* has 40 images, but .*train-labels.* has 39 labels"):
        load()
    write_idx_folder(FOLDER, (*digits(), *digits(height=4, width=9)))
    with pytest.raises(InputError, match="are 6 × 6, but the test images are 4 × 9"):
        load()
    with pytest.raises(InputError, match="give their folder"):
        load(FOLDER / IDX_NAMES[0])
    (FOLDER / IDX_NAMES[3]).unlink()
    with pytest.raises(InputError, match=f"lacks {IDX_NAMES[3]}$"):
        load()


def test_the_hash_follows_the_content_and_not_the_form():
    train_x, train_y, test_x, test_y = write_idx_folder(Path("idx"))
    FOLDER.mkdir()
    (FOLDER / "mnist_train.csv").write_text(csv_text(train_y, train_x))
    (FOLDER / "mnist_test.csv").write_text(csv_text(test_x / 255, test_y))
    assert load().sha256 == load("idx").sha256
    test_x[3, 3, 3] ^= 1
    write_idx_folder(Path("idx"), (train_x, train_y, test_x, test_y))
    assert load().sha256 != load("idx").sha256


def test_a_sorted_file_is_split_by_a_seeded_shuffle():
    images, labels = digits(400)[0], np.arange(400) // 40
    FOLDER.mkdir()
    (FOLDER / "all.csv").write_text(csv_text(labels, images))
    dataset = load(FOLDER / "all.csv")
    assert (len(dataset.train_y), len(dataset.test_y)) == (340, 60)
    assert set(dataset.test_y) == set(dataset.train_y[:60]) == set(range(10))
    rows = csv_text(dataset.train_y, dataset.train_x) + csv_text(dataset.test_y, dataset.test_x)
    assert sorted(rows.splitlines()) == sorted(csv_text(labels, images).splitlines())
    assert load().sha256 == dataset.sha256 != load(seed=1).sha256
    assert [len(load(test_fraction=share).test_y) for share in (1e-9, 0.5, 0.99999)] == [1, 200, 399]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "it holds nothing"),
        (["a.csv", "b.csv"], "it holds a.csv, b.csv"),
        (["train_x.csv", "train_y.csv", "test_x.csv"], "lacks test_y.csv"),
        (["train.csv", "train_2.csv", "test.csv"], "could each be the train file"),
    ],
)
def test_unclear_folders(files, cause):
    images, labels = digits()
    FOLDER.mkdir()
    for name in files:
        (FOLDER / name).write_text(csv_text(labels, images))
    with pytest.raises(InputError, match=cause):
        load()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("minst", "did you mean 'mnist'.*fashion-mnist, mnist"),
        ("", "unknown dataset"),
        ("./mnist", "no such file or folder"),
        ("~nobody-at-all/x.csv", "no such file or folder"),
        ("x" * 300, "name too long"),
    ],
    ids=range(5),
)
def test_names_that_lead_nowhere(name, cause):
    with pytest.raises(InputError, match=cause):
        load(name)


def test_each_dataset_has_one_plain_folder_of_its_own():
    assert arrays_path("MNIST") == Path("data/arrays/mnist/dataset.json")
    assert arrays_path("a/../x.csv") == arrays_path(os.fspath(Path.cwd() / "x.csv"))
    names = ["mnist", "./mnist", "data/csv/mnist", "a/x.csv", "b/x.csv", "it's {数字} $(x).csv", "数字", "."]
    folders = {arrays_path(name).parent.name for name in names}
    assert len(folders) == len(names)
    assert all(re.fullmatch(r"\w[\w-]*", folder, re.ASCII) for folder in folders)
