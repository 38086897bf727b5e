"""One CSV file with labels and pixels, as people and their tools save it."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_images import csv_text, digits, mutate, pixel_names

from kernel_ladder.data import csv_table, opening, table
from kernel_ladder.data.csv_table import open_table
from kernel_ladder.data.images import read_labelled
from kernel_ladder.errors import InputError

X, Y = digits()
ROWS, ONE_HOT = X.reshape(40, 36), np.eye(10, dtype=int)[Y]
SHUFFLED = np.random.default_rng(0).permutation(40)
HEADER = ["label", *pixel_names()]
CLEAN, BARE = csv_text(Y, X, header=HEADER), csv_text(Y, X)
FRAME = pd.read_csv(io.StringIO(CLEAN))
seeded = settings(derandomize=True, deadline=None, database=None)


def by_row_and_column(height, width):
    return [f"{row + 1}x{column + 1}" for row in range(height) for column in range(width)]


def savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, np.c_[Y, ROWS], **options)
    return text.getvalue()


def edited(text, line, column, cell):
    rows = [row.split(",") for row in text.splitlines()]
    rows[line - 1][column : column + 1] = [] if cell is None else [cell]
    return "\n".join(map(",".join, rows))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "digits.csv"

    def read(content, label_column=None):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(open_table(path), label_column)

    return read


@pytest.fixture(params=[300, csv_table.BLOCK], ids=["many blocks", "one block"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(csv_table, "BLOCK", request.param)


def assert_is(images, pixels=X, labels=Y):
    np.testing.assert_array_equal(images.pixels, pixels, strict=True)
    np.testing.assert_array_equal(images.labels, labels)


ORDINARY = {
    "header": CLEAN,
    "1x1 header": csv_text(Y, X, header=["Label", *by_row_and_column(6, 6)]),
    "unknown label name": csv_text(Y, X, header=["Ziffer", *pixel_names()]),
    "no header": BARE,
    "label last": csv_text(X, Y),
    "label last with header": csv_text(X, Y, header=[*pixel_names(), "class"]),
    "label in the middle": FRAME[[*pixel_names()[:7], "label", *pixel_names()[7:]]].to_csv(index=False),
    "columns sorted as text": FRAME.sort_index(axis=1).to_csv(index=False),
    "one-hot": csv_text(X, ONE_HOT),
    "one-hot floats": csv_text(X / 255, ONE_HOT * 1.0),
    "get_dummies": pd.get_dummies(FRAME, columns=["label"]).to_csv(index=False),
    "index": FRAME.to_csv(),
    "index saved twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "index with no name cell": FRAME.to_csv(index_label=False),
    "index, no header": FRAME.to_csv(header=False),
    "shuffled index, no header": csv_text(SHUFFLED, X, Y),
    "index and one-hot": csv_text(SHUFFLED % 38, X, ONE_HOT),
    "numbered header": pd.DataFrame(np.c_[Y, ROWS]).to_csv(index=False),
    "numbered header and index": pd.DataFrame(np.c_[ROWS, Y]).to_csv(),
    "joined frames": pd.concat([pd.Series(Y), pd.DataFrame(ROWS)], axis=1).to_csv(index=False),
    "numbered pixels": pd.DataFrame(ROWS).assign(label=Y).to_csv(index=False),
    "file names and remarks": csv_text(
        [f"{i}.png" for i in range(40)], Y, X, ['"a, b"'] * 39 + [""], header=["file", *HEADER, "remarks"]
    ),
    "0..1": csv_text(Y, X / 255),
    "0..1 to three decimals": csv_text(Y, (X / 255).round(3)),
    "-1..1": csv_text(Y, X / 127.5 - 1),
    "-1..1, label last": csv_text(X / 127.5 - 1, Y),
    "whole floats": csv_text(Y * 1.0, X * 1.0),
    "savetxt": savetxt(),
    "savetxt with header": savetxt(fmt="%3d", delimiter=", ", header=",".join(HEADER)),
    "aligned": savetxt(fmt="%4d"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "byte-order mark": BARE.encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "decimal commas": csv_text(Y, X / 255, delimiter=";").replace(".", ","),
    "quoted decimal commas": csv_text(Y, [[f'"{p / 255}"'.replace(".", ",") for p in row] for row in ROWS]),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "blank rows": "\n" + CLEAN.replace("\n", "\n" + "," * 36 + "\n \n") + "\n" * 400,
    "title": "Digits, batch 2; März\n\nsep=,\n".encode("cp1252") + CLEAN.encode(),
    "padded title, no header": "Digits" + "," * 36 + "\n" + BARE,
    "empty columns around": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "plus signs": BARE.replace(",", ",+"),
    "plus signs and a blank row": BARE.replace(",", ",+") + ",\n",
    "a quote left open in the title": '"Digits\n' + CLEAN,
    "DOS's end of file": CLEAN + "\x1a",
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("form", ORDINARY)
def test_an_ordinary_file_reads_as_the_clean_one(read, form, any_block_size):
    assert_is(read(ORDINARY[form]))


BROKEN = {
    r"line 31: column 5 \('pixel4'\) holds 'x', which is not a number": edited(CLEAN, 31, 5, "x"),
    "line 1: column 5 holds 'x'": edited(BARE, 1, 5, "x"),
    "line 61: column 5 is empty": edited(BARE, 31, 5, "").replace("\n", "\n\n"),
    "line 31: column 5 is not a finite number": edited(BARE, 31, 5, "nan"),
    "line 30: column 5 is not a finite number": edited(BARE, 30, 5, "1e99"),
    "line 1: has 36 values, but the other rows have 37": edited(BARE, 1, 5, None),
    "line 31: has 38 values": edited(BARE, 31, 5, "1,2"),
    r"line 40: has \d+ values": BARE[:-20],
    "line 42: column 0 .* holds 'label'": CLEAN + CLEAN,
    "line 31: column 5 holds the pixel 256": edited(BARE, 31, 5, "256"),
    "line 31: column 5 holds the pixel -1": edited(BARE, 31, 5, "-1"),
    "line 31: column 5 holds the pixel 12.5": edited(BARE, 31, 5, "12.5"),
    "since line 31 has 7": edited(csv_text(Y, X / 255), 31, 5, "7"),
    "line 31 has -0.5, which is outside 0..1": edited(csv_text(Y, X / 255), 31, 5, "-0.5"),
    "line 1: .* not a whole number in 0..255": csv_text(Y, (X / 255 - 0.13) / 0.31),
    "line 31: the label in column 0 is 2.5": edited(BARE, 31, 0, "2.5"),
    "line 31: the label in column 0 is -1": edited(BARE, 31, 0, "-1"),
    "line 31: the label in column 0 is 1e": edited(BARE, 31, 0, "1000000000"),
    "line 2: column 0 .* holds text": csv_text(["cat", "dog"] * 20, X, header=HEADER),
    "line 31: the one-hot label": edited(csv_text(X, ONE_HOT), 31, 36 + (Y[30] + 1) % 10, "1"),
    "line 1: has too many numbers for a title": '"' + BARE,
    "'pxel10'.* is neither a pixel": ORDINARY["columns sorted as text"].replace("pixel10", "pxel10"),
    "line 1: has 30 names, but the rows have 37": csv_text(Y, X, header=HEADER[:30]),
    "line 1: the file has no labels: its 36 columns": csv_text(X),
    "line 2: the file has no labels": FRAME.drop(columns="label").to_csv(),
    "line 1: the file has no labels": FRAME.drop(columns="label").to_csv(header=False),
    "no labels, or one class only": csv_text(Y * 0, X),
    "every label in column 0 .* is 0": csv_text(X, Y, header=HEADER),
    "cannot tell whether the first or the last": csv_text(Y, ROWS[:, :-1], Y[::-1]),
    "31 values are not a label and a square image": csv_text(Y, ROWS[:, :30]),
    "could both be the label": csv_text(Y, X, Y, header=[*HEADER, "class"]),
    "'weight'.* is neither a pixel nor the label": csv_text(Y, X, Y, header=[*HEADER, "weight"]),
    "names 35 pixels of 6 × 6": csv_text(Y, ROWS[:, :35], header=["label", *by_row_and_column(6, 6)[:35]]),
    "has no rows of numbers": ",".join(HEADER),
    "is empty": "",
    "line 1: holds binary data": "PK\3\4\0\0",
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_named_with_its_line_and_cause(read, cause, any_block_size):
    with pytest.raises(InputError, match=rf"digits\.csv.*{cause}"):
        read(BROKEN[cause])


@pytest.mark.parametrize("label_first", [True, False])
def test_sorted_labels_are_told_from_corners_that_are_sometimes_lit(read, label_first, any_block_size):
    images, labels = X.copy(), np.sort(Y)
    images[0, 0, 0], images[1, -1, -1] = 3, 7
    assert_is(read(csv_text(labels, images) if label_first else csv_text(images, labels)), images, labels)


def test_two_classes_after_black_pixels_are_not_taken_for_one_hot(read):
    images, labels = X.copy(), (Y > 0).astype(int)
    images[:, 3:] = 0
    assert_is(read(csv_text(images, labels)), images, labels)


@pytest.mark.parametrize(("black", "white", "first_rows"), [(0, 255, 1), (-1, 1, 200)])
def test_the_scale_comes_from_every_row(read, black, white, first_rows, any_block_size):
    images = X.copy()
    images[:20] = first_rows
    assert_is(read(csv_text(Y, images / 255 * (white - black) + black), "first"), images)


def test_black_and_white_pixels_are_0_to_1(read):
    assert_is(read(csv_text(Y, (X > 0) * 1)), (X > 0) * np.uint8(255))


@pytest.mark.parametrize(("choice", "end"), [("FIRST", 0), (0, 0), ("A", 0), ("last", 1), (-1, 1), ("36", 1)])
def test_label_column_settles_doubt(read, choice, end):
    ends = [Y, Y[::-1]]
    images = read(csv_text(ends[0], ROWS[:, 1:], ends[1], header=["a", *pixel_names(35), "b"]), choice)
    pixels = np.c_[ends[0], ROWS[:, 1:]] if end else np.c_[ROWS[:, 1:], ends[1]]
    assert_is(images, pixels.reshape(X.shape), ends[end])


@pytest.mark.parametrize(("form", "choice"), [("index", "first"), ("index, no header", 1), ("one-hot", "last")])
def test_label_column_beside_an_index_or_one_hot(read, form, choice):
    assert_is(read(ORDINARY[form], choice))


@pytest.mark.parametrize(
    ("choice", "cause"),
    [("last", "every label in column 36 .* is 0"), (37, "columns are 0..36"), ("lable", "header is label, ")],
)
def test_a_wrong_label_column(read, choice, cause):
    with pytest.raises(InputError, match=cause):
        read(CLEAN, choice)


def test_size_and_classes_come_from_the_data(read):
    images, labels = digits(height=3, width=5, classes=4)
    assert_is(read(csv_text(labels, images, header=["label", *by_row_and_column(3, 5)])), images, labels)
    assert_is(read(csv_text(labels, images), "first"), images.reshape(40, 1, 15), labels)
    assert_is(read(csv_text(X, np.eye(4)[labels])), X, labels)
    large, labels = digits(4, 70, 70, 2)
    assert_is(read(csv_text(labels, large / 255)), large, labels)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (opening, "MAX_SAMPLES"),
        (opening, "MAX_IMAGE_PIXELS"),
        (opening, "MAX_TOTAL_PIXELS"),
        (table, "MAX_TOTAL_PIXELS"),
        (table, "MAX_CLASSES"),
        (csv_table, "MAX_LINE"),
        (csv_table, "MAX_BYTES"),
    ],
)
def test_limits(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 9)
    with pytest.raises(InputError, match="limit of 9"):
        read(ORDINARY["one-hot"])


@pytest.mark.parametrize("filler", [b"\n", b"0", b"1" + b",0" * 36 + b"\n"])
def test_gzip_bombs(read, filler):
    member = gzip.compress(filler * ((1 << 20) // len(filler)))
    with pytest.raises(InputError, match="limit"):
        read(gzip.compress(CLEAN.encode()) + member * 4096)


@settings(seeded, max_examples=100)
@given(
    sizes=st.tuples(st.integers(12, 30), st.integers(3, 8), st.integers(2, 10), st.integers(0, 99)),
    label_first=st.booleans(),
    has_header=st.booleans(),
    has_index=st.booleans(),
    scale=st.sampled_from([(0, 255), (0, 1), (-1, 1)]),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_round_trip(read, sizes, label_first, has_header, has_index, scale, delimiter, newline, encoding):
    samples, side, classes, seed = sizes
    images, labels = digits(samples, side, side, classes, seed)
    parts = [(["label"], labels), (pixel_names(side * side), images / 255 * (scale[1] - scale[0]) + scale[0])]
    parts = [([""], np.arange(samples))] * has_index + parts[:: 1 if label_first else -1]
    header = [name for names, _ in parts for name in names] if has_header else None
    text = csv_text(*(values for _, values in parts), header=header, delimiter=delimiter)
    text = text.replace(".", ",") if delimiter == ";" else text
    assert_is(read(text.replace("\n", newline).encode(encoding)), images, labels)


SCRAPS = st.sampled_from([b"", b",", b";", b'"', b"\n", b"\r", b" ", b".", b"-", b"e9", b"7", b"\0", b"\xff"])


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(list(ORDINARY.values())),
    st.lists(st.tuples(st.integers(0, 9999), st.sampled_from([0, 1, 2, 200, 99999]), SCRAPS), max_size=4),
)
def test_a_mutated_file_loads_or_raises_our_error(read, content, edits):
    try:
        images = read(mutate(content.encode() if isinstance(content, str) else content, edits))
    except InputError as error:
        assert "digits.csv" in str(error)
        assert "\n" not in str(error)
    else:
        assert len(images.pixels) == len(images.labels) > 0
        assert images.labels.min() >= 0
