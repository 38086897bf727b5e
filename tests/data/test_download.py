from pathlib import Path

import numpy as np
import pytest
from sample_images import IDX_NAMES, write_idx_folder

from kernel_ladder.data import download, load_dataset
from kernel_ladder.errors import LadderError

FAILURES = {
    "forbidden": "HTTP 403",
    "html": "HTML page",
    "cut": "cut off",
    "short": "gzip data is cut off",
    "wrong": "wrong checksum",
    "silent": "download_timeout",
    "trickle": "download_timeout",
}


def load(server, *behaviours, name="tiny", timeout=10, **config):
    mirrors = [f"{server.url}/{behaviour}/" for behaviour in behaviours]
    return load_dataset(name, {"mirrors": mirrors, "download_timeout": timeout} | config)


def files_here():
    return sorted(path.name for path in Path().rglob("*") if path.is_file())


def test_shipped_mnist_needs_no_mirror_and_writes_nothing(server):
    mnist = load(server, "good", name="MNIST")
    assert (mnist.train_x.shape, mnist.test_x.shape) == ((60000, 784), (10000, 784))
    assert (mnist.height, mnist.width, mnist.classes) == (28, 28, 10)
    assert (mnist.train_y[:5].tolist(), mnist.test_y[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert server.asked == list(Path().iterdir()) == []


@pytest.mark.parametrize("behaviour", FAILURES)
def test_a_bad_mirror_is_named_and_leaves_nothing(server, tiny, behaviour):
    with pytest.raises(LadderError, match=f"/{behaviour}/train-images.*{FAILURES[behaviour]}") as raised:
        load(server, behaviour, behaviour, timeout=0.2 if "timeout" in FAILURES[behaviour] else 10)
    assert str(raised.value).count(FAILURES[behaviour]) == 2
    assert files_here() == []


def test_an_endless_response_is_stopped(server, tiny, monkeypatch):
    monkeypatch.setattr(download, "MAX_DOWNLOAD", 1 << 17)
    with pytest.raises(LadderError, match="larger than the limit"):
        load(server, "endless")
    assert files_here() == []


def test_a_mirror_that_is_not_a_url(server, tiny):
    load(server, mirrors=["no scheme", f"{server.url}/good"])
    assert server.asked == ["good"] * 4


@pytest.mark.parametrize("last", ["good", "unpacked", "encoded"])
def test_mirrors_are_tried_in_turn_and_the_copy_is_kept(server, tiny, last, capsys):
    dataset = load(server, "forbidden", "html", "cut", last, "short")
    np.testing.assert_array_equal(dataset.train_x, tiny[0].reshape(40, -1))
    assert server.asked == ["forbidden", "html", "cut", last] * 4
    assert files_here() == sorted(server.files)
    assert "t10k-labels-idx1-ubyte.gz ━" in capsys.readouterr().err
    assert load(server).sha256 == dataset.sha256


def test_only_a_damaged_copy_is_downloaded_again(server, tiny):
    write_idx_folder(Path("data/tiny"), (*tiny[:3], tiny[3][::-1]))
    dataset = load(server, mirrors={"mnist": [f"{server.url}/html"], "Tiny": [f"{server.url}/good"]})
    np.testing.assert_array_equal(dataset.test_y, tiny[3])
    assert server.asked == ["good"]


def test_force_download_ignores_a_copy_and_does_not_lose_it(server, tiny):
    write_idx_folder(download.DOWNLOADS / "tiny", tiny, [f"{name}.gz" for name in IDX_NAMES], packed=True)
    with pytest.raises(LadderError, match="403"):
        load(server, "forbidden", force_download=True)
    load(server)
    load(server, "good", force_download=True)
    assert server.asked == ["forbidden"] + ["good"] * 4
