"""The rows and flat layouts: a file of pixels and a file of one-hot labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sample_images import csv_text, digits, mutate

from kernel_ladder.data.csv_table import open_table
from kernel_ladder.data.images import read_pair
from kernel_ladder.data.stage import LAYOUTS, write_labels, write_pixels
from kernel_ladder.errors import InputError

X, Y = digits()
seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return folder / "x.csv", folder / "y.csv"


def write(pair, layout, images=X, labels=Y, classes=10, part="train"):
    write_pixels(pair[0], images, layout)
    write_labels(pair[1], labels, classes, layout, part)


@pytest.mark.parametrize(
    ("layout", "part", "x", "y"),
    [
        ("rows", "train", b"1x1,1x2,1x3\n0,51,255\n", b"label_0,label_1\n0,1\n"),
        ("flat", "train", b"-1.00000000000\n-0.60000000000\n1.00000000000\n", b"0\n1\n"),
        ("flat", "test", b"-1.00000000000\n-0.60000000000\n1.00000000000\n", b"0.00000000000\n1.00000000000\n"),
    ],
)
def test_the_exact_bytes(pair, layout, part, x, y):
    write(pair, layout, np.array([[[0, 51, 255]]], np.uint8), np.array([1]), 2, part)
    assert [path.read_bytes() for path in pair] == [x, y]


@settings(seeded, max_examples=100)
@given(
    arrays.arrays(np.uint8, arrays.array_shapes(min_dims=3, max_dims=3)),
    st.integers(2, 12),
    st.sampled_from(LAYOUTS),
    st.sampled_from(["train", "test"]),
    st.data(),
)
def test_any_images_read_back_whole(pair, images, classes, layout, part, data):
    labels = data.draw(arrays.arrays(np.int32, len(images), elements=st.integers(0, classes - 1)))
    write(pair, layout, images, labels, classes, part)
    read = read_pair(*map(open_table, pair), images.shape[1:])
    np.testing.assert_array_equal(read.pixels, images, strict=True)
    np.testing.assert_array_equal(read.labels, labels)


@pytest.mark.parametrize("form", [*LAYOUTS, "pandas", "class indices"])
def test_pairs_that_come_without_their_image_size(pair, form):
    if form == "pandas":
        pd.DataFrame(X.reshape(40, -1) / 255).to_csv(pair[0])
        pd.get_dummies(Y, prefix="label").iloc[:, ::-1].to_csv(pair[1])
    elif form == "class indices":
        pair[0].write_text(csv_text(X))
        pair[1].write_text(csv_text(Y))
    else:
        write(pair, form)
    read = read_pair(*map(open_table, pair))
    np.testing.assert_array_equal(read.pixels, X, strict=True)
    np.testing.assert_array_equal(read.labels, Y)


@pytest.mark.parametrize(
    ("layout", "file", "edit", "cause"),
    [
        ("rows", 0, lambda lines: lines[:-1], "x.csv: has 39 images, but .*y.csv has 40 labels"),
        ("rows", 1, lambda lines: [*lines[:-1], "0," * 9 + "0"], "y.csv, line 41: the one-hot label"),
        ("flat", 0, lambda lines: lines[:-1], "x.csv: its 1,439 pixels do not make an image"),
        ("flat", 0, lambda lines: [*lines[:-1], "1.5"], "x.csv, line 1440: .* not in -1..1"),
        ("flat", 1, lambda lines: [*lines[:-1], "2"], "y.csv, line 400: .* not 2"),
        ("flat", 1, lambda lines: ["1", "1", *lines[2:]], "y.csv, line 2: .* out of step"),
        ("flat", 1, lambda lines: [*lines, "0"], "y.csv, line 401: .* 401 lines hold 40"),
        ("flat", 1, lambda lines: ["0"] * 400, "y.csv: has no 1"),
    ],
)
def test_broken_pairs(pair, layout, file, edit, cause):
    write(pair, layout)
    pair[file].write_text("\n".join(edit(pair[file].read_text().splitlines())))
    with pytest.raises(InputError, match=cause):
        read_pair(*map(open_table, pair), (6, 6))


@settings(seeded, max_examples=150)
@given(
    st.sampled_from(LAYOUTS),
    st.integers(0, 1),
    st.sampled_from([None, (2, 2)]),
    st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 30), st.text('01,.-\n "x', max_size=3).map(str.encode)),
        max_size=3,
    ),
)
def test_a_mutated_pair_loads_or_raises_our_error(pair, layout, file, shape, edits):
    write(pair, layout, *digits(3, 2, 2, 3), 3)
    pair[file].write_bytes(mutate(pair[file].read_bytes(), edits))
    try:
        read = read_pair(*map(open_table, pair), shape)
    except InputError as error:
        assert pair[file].name in str(error)
    else:
        assert len(read.pixels) == len(read.labels) == 3
