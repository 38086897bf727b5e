import gzip
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sample_images import digits, idx_bytes, mutate

from kernel_ladder.data.array_files import IMAGES, LABELS, read_idx
from kernel_ladder.errors import InputError

GOOD = idx_bytes(digits(3)[0])
seeded = settings(derandomize=True, deadline=None, database=None)


def header(*shape):
    return struct.pack(">4I", 0x803, *shape)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("idx") / "images"


@settings(seeded, max_examples=40)
@given(arrays.arrays(np.uint8, arrays.array_shapes(min_dims=3, max_dims=3)), st.booleans())
def test_round_trip(path, images, packed):
    for array, axes in ((images, IMAGES), (images.ravel(), LABELS)):
        path.write_bytes(gzip.compress(idx_bytes(array)) if packed else idx_bytes(array))
        np.testing.assert_array_equal(read_idx(path, axes), array, strict=True)


@settings(seeded, max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3))), st.booleans())
def test_a_mutated_file_is_refused_or_read_byte_for_byte(path, edits, packed):
    content = mutate(gzip.compress(GOOD, mtime=0) if packed else GOOD, edits)
    path.write_bytes(content)
    try:
        images = read_idx(path, IMAGES)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert idx_bytes(images) == (GOOD if packed else content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "HTML page"),
        (b"\x03\x08\x00\x00" + GOOD[4:], "magic number 0x03080000"),
        (b"\x00\x00\x0d\x03" + GOOD[4:], "unsigned bytes"),
        (idx_bytes(digits()[1]), "holds labels"),
        (GOOD[:10], "inside its IDX header"),
        (GOOD[:-1], "3 × 6 × 6 bytes of images, but 107 follow"),
        (GOOD + b"\0", "goes on after"),
        (header(0, 28, 28), "is empty"),
        (header(2**32 - 1, 28, 28), "samples is over the limit"),
        (header(1, 60000, 60000), "pixels an image is over the limit"),
        (header(9_000_000, 28, 28), "pixels in all is over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_files(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_idx(path, IMAGES)


@pytest.mark.parametrize(("megabytes", "cause"), [(0, "cut off"), (4000, "gzip bomb")])
def test_a_huge_claim_within_the_limits_is_not_allocated(path, megabytes, cause):
    path.write_bytes(gzip.compress(header(5_000_000, 28, 28)) + gzip.compress(bytes(1 << 20)) * megabytes)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read_idx(path, IMAGES)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
