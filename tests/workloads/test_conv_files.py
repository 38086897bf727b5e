import gzip
import re

import numpy as np
import pytest
from kernel_ladder.shipped.conv.workload import slices
from kernel_ladder.shipped.conv.workload.files import read_filters, read_input, write_coo, write_dense
from support import course_file, make_oracle, run_cli

from kernel_ladder.errors import InputError

MAPS = [[[0, -4, -100], [7, 0, 0], [0, 0, 9]], [[0, 0, 0], [0, 0, 0], [0, 0, 0]]]
DENSE = "FM0\n0 -4 -100\n7 0 0\n0 0 9\nFM1\n0 0 0\n0 0 0\n0 0 0\n"
COO = "FM0\nNNZ: 4\nData: -4 -100 7 9\nRow: 0 0 1 2\nCol: 1 2 0 2\nFM1\nNNZ: 0\nData:\nRow:\nCol:\n"
SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines and trailing spaces": lambda text: ("\n" + text.replace("\n", " \t\n \n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "title": lambda text: f"Data: layer 3 of 2017\n{text}".encode(),
    "lower case": lambda text: text.lower().encode(),
    "touching fields": lambda text: text.replace("-4 -100", "-4-100").encode(),
    "labels from one": lambda text: text.replace("FM1", "Channel 2").replace("FM0", "Channel 1").encode(),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "layer.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def random_array(rng):
    leading = rng.integers(1, 4, rng.integers(1, 3))
    sides = rng.integers(1, 7, 2) if len(leading) == 1 else [rng.choice([1, 3, 5])] * 2
    values = rng.integers(-32768, 32768, (*leading, *sides), np.int16)
    return values * (rng.random(values.shape) < rng.choice([0, 0.1, 0.5, 1]))


@pytest.mark.parametrize("text", [DENSE, COO], ids=["dense", "coo"])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(saved, text, form):
    maps = read_input(saved(SAVED[form](text)))
    assert maps.dtype == np.int16
    assert maps.tolist() == MAPS


def test_coo_takes_column_order_stored_zeros_and_full_fixed_fields(saved):
    text = "Channel0 \nnnz: 4 \nData:    71234-100   0\nROW:     1   0   0   1\nCOl:     0   0   1   1\n"
    assert read_input(saved(text)).tolist() == [[[1234, -100], [7, 0]]]


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_filters_with_a_label_each_and_nine_integers(saved, separator):
    filters = np.arange(54).reshape(3, 2, 3, 3)
    text = "".join(
        (f"FILT{f}\n" if c == 0 else "") + f"FM{c}\n" + separator.join(map(str, filters[f, c].flat)) + "\n"
        for f, c in np.ndindex(3, 2)
    )
    np.testing.assert_array_equal(read_filters(saved(text)), filters)


def test_filters_with_a_label_each_and_one_entry(saved):
    text = "".join(f"FILT{f}\nFM0\nNNZ: 1\nData: {f + 5}\nRow: {2 * f}\nCol: {2 - f}\n" for f in range(2))
    assert read_filters(saved(text))[:, 0].reshape(2, 9).tolist() == [[0, 0, 5] + [0] * 6, [0] * 7 + [6, 0]]


def test_size_settles_what_the_file_leaves_open(saved):
    path = saved("FM0\nNNZ: 2\nData: 5 6\nRow: 0 1\nCol: 2 0\n")
    for read, parameter in ((read_input, "`size`"), (read_filters, "`filter_size`")):
        with pytest.raises(InputError, match=f"reach row 1 and column 2; set {parameter}"):
            read(path)
    assert read_input(path, 4).shape == (1, 4, 4)
    assert read_filters(path, 5).shape == (1, 1, 5, 5)
    with pytest.raises(InputError, match="line 5: Col index 2 is outside 0 to 1"):
        read_input(path, 2)
    assert read_input(saved("FM0\n1 2 3 4\n"), 2).tolist() == [[[1, 2], [3, 4]]]
    with pytest.raises(InputError, match="line 1: the slices are 3×3, not 4×4"):
        read_input(saved(DENSE), 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COO.replace("NNZ: 4", "NNZ: 5"), "line 3: NNZ is 5, but Data lists 4"),
        (COO.replace("NNZ: 4", "NNZ: 999999999999"), "line 3: NNZ is 999999999999, but Data lists 4"),
        (COO.replace("NNZ: 4", "NNZ: -4"), "line 2: NNZ must be a count"),
        (COO.replace("Col: 1 2 0 2", "Col: 1 2 0"), "line 5: NNZ is 4, but Col lists 3"),
        (COO.replace("Row: 0 0", "Row: -1 0"), "line 4: Row index -1 is outside 0 to 2"),
        (COO.replace("Col: 1 2", "Col: 2 2"), "line 4: row 0, column 2 is listed twice"),
        (COO.replace("Row: 0 0 1 2\n", ""), "line 4: expected `Row:`, but found 'Col: 1 2 0 2'"),
        (COO.removesuffix("Col:\n"), "line 9: expected `Col:`, but the file ends"),
        (COO.replace("1 2\nCol: 1 2 0 2", "1 30000\nCol: 1 2 0 30000"), "30001×30001 are over the limit"),
        (DENSE.replace("7 0 0", "7 0"), "line 3: this row has 2 values, but the first has 3"),
        (DENSE.removesuffix("0 0 0\n"), "line 5: this slice has 2 rows, but the first has 3"),
        (DENSE.replace("7", "7.5"), "line 3: expected an integer from -32768 to 32767, but found '7.5'"),
        (DENSE.replace("7", "32768"), "line 3: expected an integer from -32768 to 32767, but found '32768'"),
        (DENSE.replace("7", "1_0"), "line 3: expected an integer"),
        (DENSE.replace("FM1", "FM2"), "line 5: expected channel 1, but the label says 2"),
        (
            DENSE.replace("FM1", "Filter1\nFM0"),
            "line 5: no numbers follow the label 'Filter1'; if this file holds filters",
        ),
        (DENSE.replace("FM0", "f0 c0").replace("FM1", "f1 c0"), "line 5: a second filter starts here"),
        (DENSE.removeprefix("FM0\n"), "line 1: expected a label"),
        (DENSE + "FM2\n", "line 9: no numbers follow 'FM2'"),
        ("words\n" * 200, "line 1: no numbers follow; this is neither"),
        (" \n", "is empty"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_a_broken_input_is_refused_with_its_line(saved, text, message):
    with pytest.raises(InputError, match=rf"layer\.txt.*{re.escape(message)}"):
        read_input(saved(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f0 c0\n1\nf0 c1\n2\nf1 c0\n3\n", "line 5: this filter has 1 channels, but the first has 2"),
        ("f0 c0\n1\nf2 c0\n2\n", "line 3: expected filter 1, but the label says 2"),
        ("f0 c0\n1 2 3\n4 5 6\n", "line 1: the slices are 2×3, not square"),
    ],
)
def test_broken_filters_are_refused_with_their_line(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_filters(saved(text))


def test_oversized_files_are_refused(saved):
    with pytest.raises(InputError, match="line 2: is longer than the limit"):
        read_input(saved(gzip.compress(b"FM0\n" + b"0 " * slices.MAX_LINE, 1)))
    path = saved("")
    with path.open("wb") as file:
        file.truncate(slices.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 256 MiB"):
        read_input(path)


@pytest.mark.parametrize("write", [write_dense, write_coo])
def test_random_arrays_come_back_whole(tmp_path, write):
    rng = np.random.default_rng(1)
    for _ in range(100):
        values = random_array(rng)
        write(tmp_path / "array", values)
        read = read_input if values.ndim == 3 else read_filters
        np.testing.assert_array_equal(read(tmp_path / "array"), values, strict=True)


@pytest.mark.parametrize("write", [write_dense, write_coo])
def test_a_mutated_file_loads_or_raises_our_error(tmp_path, saved, write):
    rng = np.random.default_rng(2)
    pieces = [b"", b"-", b"\n", b" ", b"0", b"99", b"9" * 5000, b":", b"x", b"\xff", b"\0", b"NNZ:", "٣".encode()]
    outcomes = set()
    for _ in range(40):
        write(tmp_path / "array", random_array(rng))
        clean = (tmp_path / "array").read_bytes()
        for _ in range(15):
            start = rng.integers(len(clean))
            path = saved(
                clean[:start] + pieces[rng.integers(len(pieces))] + clean[start + rng.choice([0, 1, 9, 999]) :]
            )
            for read in (read_input, read_filters):
                try:
                    outcomes.add(read(path).dtype.name)
                except InputError as error:
                    outcomes.add(str(error)[: len(str(path))])
    assert outcomes == {"int16", str(path)}


def test_writers_refuse_what_is_no_layer(tmp_path):
    for values in (np.zeros((2, 2), int), np.zeros((1, 2, 2)), np.zeros((0, 2, 2), int)):
        with pytest.raises(InputError, match="expected a 3-D or 4-D array of integers"):
            write_coo(tmp_path / "array", values)
    assert not list(tmp_path.iterdir())


def test_convert_writes_a_case_in_both_formats_and_overwrites_nothing(tmp_path):
    parameters = {"channels": 3, "filter_count": 4, "size": 6}
    arguments = "convert", tmp_path / "my layer", "--case=sparse", *(f"--set={k}={v}" for k, v in parameters.items())
    assert run_cli(*arguments).returncode == 0
    expected = make_oracle("conv", "sparse", **parameters).expected(0)["output"]
    for suffix in ("txt", "coo"):
        files = {name: str(tmp_path / "my layer" / f"{name}.{suffix}") for name in ("input", "filters")}
        np.testing.assert_array_equal(make_oracle("conv", **files).expected(0)["output"], expected)
    again = run_cli(*arguments)
    assert again.returncode == 2
    assert "input.txt exists already" in again.stderr


def test_the_2016_course_inputs():
    dense, coo = (read_input(course_file(f"conv/2016/inNeu.{suffix}.gz")) for suffix in ("txt", "coo"))
    np.testing.assert_array_equal(dense, coo)
    assert (dense.shape, np.count_nonzero(dense), dense.sum()) == ((512, 32, 32), 104_345, 52_239_000)
