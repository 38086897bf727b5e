import json
from dataclasses import replace

import pytest

from kernel_ladder.errors import InputError
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec import tuning
from kernel_ladder.spec.tuning import store_tuning, tuned, tuning_files, tuning_path
from kernel_ladder.spec.variants import VariantSpec

GPU = "Some GPU"


@pytest.fixture
def config(tmp_path):
    return {"tuning_dir": str(tmp_path / "tuning")}


@pytest.fixture
def spec(tmp_path):
    return VariantSpec("sum", "mine", tmp_path, "c", "fp32", defines={"TILE": 1}, tune={"TILE": [1, 2, 4, 8]})


def tile(spec, config, **shape):
    return tuned(spec, GPU, config, shape).defines["TILE"]


def write(path, text):
    path.parent.mkdir(parents=True)
    path.write_text(text)


def test_each_shape_keeps_its_winner_and_others_take_the_nearest(spec, config):
    store_tuning(spec, GPU, config, {"TILE": 8}, {"n": 100, "layers": (10, 10)})
    store_tuning(spec, GPU, config, {"TILE": 4}, {"n": 10_000, "layers": (10, 10)}, case="large")
    path = store_tuning(spec, GPU, config, {"TILE": 2}, {"n": 100, "layers": (10, 10)})
    assert [tile(spec, config, n=n, layers=(10, 10)) for n in (100, 900, 1100, 10_000)] == [2, 2, 4, 4]
    assert [winner["case"] for winner in json.loads(path.read_text())["earlier"]] == ["large"]
    assert tuned(spec, "Another GPU", config, {"n": 100}) == spec


def test_a_version_1_winner_holds_for_every_shape_not_tuned_since(spec, config):
    write(tuning_path(spec, GPU, config), '{"format_version": 1, "defines": {"TILE": 4}, "tried": [1]}')
    assert tile(spec, config, n=5) == 4
    path = store_tuning(spec, GPU, config, {"TILE": 2}, {"n": 5})
    assert (tile(spec, config, n=5), tile(spec, config, n=6)) == (2, 4)
    assert json.loads(path.read_text())["earlier"][0]["tried"] == [1]


def test_a_shipped_tuning_serves_only_its_shipped_variant_and_yields_to_the_users(spec, config, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "SHIPPED", tmp_path / "shipped")
    shipped = replace(spec, folder=KERNELS / "sum/mine")
    theirs = store_tuning(shipped, GPU, {"tuning_dir": tuning.SHIPPED}, {"TILE": 8}, {"n": 5})
    assert (tile(shipped, config, n=5), tile(spec, config, n=5)) == (8, 1)
    own = store_tuning(shipped, GPU, config, {"TILE": 2}, {"n": 50})
    assert tile(shipped, config, n=5) == 2
    assert tuning_files(shipped, config) == [own, theirs]


@pytest.mark.parametrize("text", ["{", "[]", '{"defines": 3}', '{"defines": {}, "earlier": [{}]}'])
def test_a_damaged_file_is_named_and_left_as_it_is(spec, config, text):
    path = tuning_path(spec, GPU, config)
    write(path, text)
    for use in (lambda: tile(spec, config, n=5), lambda: store_tuning(spec, GPU, config, {"TILE": 2}, {"n": 5})):
        with pytest.raises(InputError, match=r"mine\.json is not a whole tuning"):
            use()
    assert path.read_text() == text
