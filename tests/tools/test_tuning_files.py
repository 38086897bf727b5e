import json
from pathlib import Path

import pytest
from support import quick_config

from kernel_ladder.errors import InputError
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.variant.tuning import store_tuning, tuned

GPU = "Some GPU"


@pytest.fixture
def config(tmp_path):
    return quick_config(tuning_dir=str(tmp_path / "tuning"))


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
    write(
        Path(config.tuning_dir, "some-gpu/sum/mine.json"),
        '{"format_version": 1, "defines": {"TILE": 4}, "tried": [{"defines": {"TILE": 1}}]}',
    )
    assert tile(spec, config, n=5) == 4
    path = store_tuning(spec, GPU, config, {"TILE": 2}, {"n": 5})
    assert (tile(spec, config, n=5), tile(spec, config, n=6)) == (2, 4)
    assert json.loads(path.read_text())["earlier"][0]["tried"] == [{"defines": {"TILE": 1}}]


def test_a_tuning_beside_a_rung_yields_to_the_users(spec, config):
    write(spec.folder / "tunings/some-gpu.json", '{"format_version": 1, "defines": {"TILE": 8}}')
    assert tile(spec, config, n=5) == 8
    store_tuning(spec, GPU, config, {"TILE": 2}, {"n": 50})
    assert tile(spec, config, n=5) == 2


def test_the_shipped_tuning_is_used(config):
    fused = find_variant(config, "mlp", "fused")
    assert tuned(fused.with_defines({"CLUSTER": 8}), "NVIDIA H100 80GB HBM3", config).defines["CLUSTER"] == 16


@pytest.mark.parametrize("is_older", [False, True])
def test_a_tuning_does_not_override_defines_that_were_edited_since(spec, config, is_older):
    path = store_tuning(spec, GPU, config, {"TILE": 8}, {"n": 5}, tried=[{"defines": {"TILE": 1}}])
    if is_older:
        path.write_text(path.read_text().replace("own_defines", "unknown"))
    assert (tile(spec, config, n=5), tile(spec.with_defines({"TILE": 2}), config, n=5)) == (8, 2)


@pytest.mark.parametrize("text", ["{", "[]", '{"defines": 3}', '{"defines": {}, "earlier": [{}]}'])
def test_a_damaged_file_is_named_and_left_as_it_is(spec, config, text):
    path = Path(config.tuning_dir, "some-gpu/sum/mine.json")
    write(path, text)
    for use in (lambda: tile(spec, config, n=5), lambda: store_tuning(spec, GPU, config, {"TILE": 2}, {"n": 5})):
        with pytest.raises(InputError, match=r"mine\.json is not an intact tuning"):
            use()
    assert path.read_text() == text
