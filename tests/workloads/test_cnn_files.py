import h5py
import numpy as np
import pytest
from kernel_ladder.shipped.cnn.workload import hdf5
from kernel_ladder.shipped.cnn.workload.hdf5 import MODEL_SHAPES, read_model, read_test_set, write_model, write_test_set

from kernel_ladder.errors import InputError


def sample(seed=0, count=3):
    rng = np.random.default_rng(seed)
    return rng.random((count, 28, 28), np.float32), rng.integers(10, size=count)


def model(seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in MODEL_SHAPES.items()}


def save(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mes données 'v2'.hdf5"


def test_written_files_have_the_course_layout(path):
    images, labels = sample()
    write_test_set(path, images, labels)
    with h5py.File(path) as file:
        assert (file["x"].shape, file["x"].dtype) == ((3, 28, 28, 1), np.float32)
        assert (file["y"].shape, file["y"].dtype) == ((3, 10), np.float64)
    np.testing.assert_equal(read_test_set(path), (images, labels))
    write_model(path, model())
    np.testing.assert_equal(read_model(path), model())


@pytest.mark.parametrize("seed", range(24))
def test_every_form_of_a_test_set_gives_the_same_arrays(path, seed):
    rng = np.random.default_rng(seed)
    images, labels = sample(seed, count=[1, 10, 28, 33][seed % 4])
    x = images.astype(rng.choice(["<f4", "<f8", ">f4", ">f8"]))
    y = [np.eye(10)[labels], labels, labels[:, None]][seed % 3].astype(rng.choice(["u1", "i8", "f4", "f8"]))
    options = rng.choice([{}, {"chunks": True}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}])
    save(path, {"x": x[..., None] if rng.random() < 0.5 else x, "y": y, "notes": np.arange(3)}, **options)
    np.testing.assert_equal(read_test_set(path), (images, labels))
    np.testing.assert_equal(read_test_set(path, 2), (images[:2], labels[:2]))
    assert read_test_set(path)[0].dtype == np.float32


def test_boolean_one_hot_labels(path):
    images, labels = sample()
    np.testing.assert_equal(read_test_set(save(path, {"x": images, "y": np.eye(10, dtype=bool)[labels]}))[1], labels)


def test_a_compressed_float64_model_is_read_and_left_as_it_was(path):
    save(path, {name: array.astype(np.float64) for name, array in model().items()}, compression="gzip")
    path.chmod(0o444)
    before = path.read_bytes(), path.stat().st_mtime_ns
    np.testing.assert_equal(read_model(path), model())
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.zeros((3, 32, 32))}, r"x has the shape \(3, 32, 32\); expected \(N, 28, 28, 1\) or \(N, 28, 28\)"),
        ({"x": 1.0}, r"x has the shape \(\)"),
        ({"x": h5py.Empty("f4")}, r"x has the shape \(\)"),
        ({"x": np.zeros((0, 28, 28))}, "x has 0 images"),
        ({"x": np.zeros((3, 28, 28), np.uint8)}, "x holds uint8; expected float32 or float64; divide"),
        ({"x": np.full((3, 28, 28), np.nan)}, r"x\[0, 0, 0\] is nan"),
        ({"x": np.full((3, 28, 28), 1e300)}, r"x\[0, 0, 0\] is inf"),
        ({"y": np.zeros((4, 10))}, r"y has the shape \(4, 10\); expected \(3, 10\) or \(3,\)"),
        ({"y": np.full((3, 10), 0.1)}, r"y\[0\] is 0.1 .* expected one 1 and nine 0s"),
        ({"y": [1, 10, 2]}, r"y\[1\] is 10; expected a whole number from 0 to 9"),
        ({"y": [1, 2, 2.5]}, r"y\[2\] is 2.5"),
        ({"y": np.array([b"a", b"b", b"c"])}, "y holds .*; expected numbers"),
    ],
)
def test_a_wrong_test_set_is_named_beside_what_was_expected(path, changes, message):
    images, labels = sample()
    with pytest.raises(InputError, match=message) as caught:
        read_test_set(save(path, {"x": images, "y": labels, **changes}))
    assert str(caught.value).startswith(f"{path}: ")


def test_a_wrong_model_is_named_beside_what_was_expected(path):
    with pytest.raises(InputError, match=r"fc1 has the shape \(128, 1024\); expected \(1024, 128\)"):
        read_model(save(path, {**model(), "fc1": model()["fc1"].T}))
    write_test_set(path, *sample())
    with pytest.raises(InputError, match="no dataset 'conv1'; expected conv1, conv2, fc1, fc2, but it holds 'x', 'y'"):
        read_model(path)


def test_what_is_no_hdf5_file(path):
    with pytest.raises(InputError, match="no such file"):
        read_model(path)
    with pytest.raises(InputError, match="not a regular file"):
        read_model(path.parent)
    write_model(path, model())
    for content in (path.read_bytes()[:5000], b"", b"label,pixel0\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="cannot be read as HDF5"):
            read_model(path)


def test_data_outside_the_file_is_not_followed(path, tmp_path):
    other = save(tmp_path / "other.hdf5", {"x": sample()[0]})
    for make in (
        lambda file: file.create_group("x"),
        lambda file: file.update(x=h5py.ExternalLink(str(other), "x")),
        lambda file: file.create_dataset("x", (3, 28, 28), "f4", external=str(other)),
    ):
        with h5py.File(path, "w") as file:
            make(file)
        with pytest.raises(InputError, match="x must be a dataset stored in this file"):
            read_test_set(path)


@pytest.mark.parametrize(
    ("count", "options", "written", "message"),
    [
        (10**12, {"chunks": (1, 28, 28)}, 0, "the limit of 1,000,000"),
        (10**6, {"chunks": (1, 28, 28)}, 0, "claims 3,136,000,000 bytes but stores 0"),
        (12_000, {"chunks": (1000, 28, 28), "compression": "gzip"}, 12_000, "the limit is 200 times"),
        (5, {}, 0, "x was created but not written in full"),
        (5, {"chunks": (1, 28, 28)}, 4, "x was created but not written in full"),
    ],
)
def test_sizes_that_the_file_does_not_back_are_refused(path, count, options, written, message):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (count, 28, 28), "f4", **options)[:written] = np.zeros((written, 28, 28), "f4")
        file.create_dataset("y", (count,), "u1", chunks=True)
    with pytest.raises(InputError, match=message):
        read_test_set(path)


def test_the_limit_on_chunks(path, monkeypatch):
    monkeypatch.setattr(hdf5, "MAX_CHUNK_BYTES", 1000)
    with pytest.raises(InputError, match=r"has chunks of .* the limit is 1,000"):
        read_model(save(path, model(), chunks=True))


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_a_mutated_file_loads_or_raises_our_error(path, options):
    images, labels = sample(count=1)
    clean = np.frombuffer(save(path, {"x": images, "y": labels}, **options).read_bytes(), np.uint8)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        mutated = clean.copy()
        mutated[rng.choice(np.flatnonzero(clean[:2500]), size=2)] = rng.integers(256, size=2)
        path.write_bytes(mutated.tobytes())
        try:
            x, y = read_test_set(path)
        except InputError:
            refused += 1
        else:
            assert x.shape == (len(y), 28, 28) and np.isfinite(x).all() and set(y) <= set(range(10))
    assert 0 < refused < 300
