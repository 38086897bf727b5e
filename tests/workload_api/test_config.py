import re
import tomllib

import pytest
import yaml

import kernel_ladder as kl
from kernel_ladder.config import load_config, read_config_file
from kernel_ladder.errors import InputError
from kernel_ladder.paths import ROOT
from kernel_ladder.workload.cases import find_case, list_cases
from kernel_ladder.workload.ladders import list_ladders


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("require_gpu", "False", False),
        ("require_gpu", "yes", True),
        ("time_budget_s", "1e-3", 0.001),
        ("seed", "12345678901234567891", 12345678901234567891),
        ("cpu_threads", "4.0", 4),
        ("cpu_threads", "null", None),
        ("csv_layout", "FLAT", "flat"),
        ("label_column", "-1", -1),
        ("label_column", "digit", "digit"),
        ("variants", "cpu, naive,", ["cpu", "naive"]),
        ("variants", "[cpu, no]", ["cpu", "no"]),
        ("variants", None, []),
        ("variants", [2024], ["2024"]),
        ("kernel_dirs", '["a, b", c]', ["a, b", "c"]),
        ("kernel_dirs", "[old] kernels", ["[old] kernels"]),
        ("mirrors", "http://127.0.0.1/a", ["http://127.0.0.1/a"]),
        *(("dataset", text, text) for text in ("007", "a: b.csv", "#1.csv", "{x}.csv", "null", 'it\'s ä, "q" $(x)')),
    ],
)
def test_text_becomes_the_type_of_its_key(key, given, expected):
    value = load_config({key.upper(): given})[key]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"varaints": "cpu"}, "did you mean 'variants'"),
        ({"cache_references": False}, "unknown config key"),
        ({"require_gpu": "maybe"}, "require_gpu must be true or false, not 'maybe'"),
        ({"time_budget_s": "nan"}, "time_budget_s must be a number of seconds"),
        ({"time_budget_s": float("nan")}, "time_budget_s must be a number of seconds"),
        ({"test_fraction": "0,15"}, "between 0 and 1, not '0,15'"),
        ({"seed": "1.5"}, "seed must be a whole number"),
        ({"seed": True}, "seed must be a whole number"),
        ({"dataset": ""}, "dataset must be"),
        ({"parameters": "{mlp: "}, "parameters must be nested"),
        ({"parameters": {"mlp": {"epochs": 5}}}, "parameters.mlp.epochs has 5"),
        ({"sweeps": {"gem": {}}}, "did you mean 'gemm'"),
    ],
)
def test_a_bad_value_is_named(change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(change)


def test_nested_changes_keep_their_neighbours():
    config = load_config({"parameters": "{MLP: {SGD: {Learning_Rate: 1e-3}}}"})
    assert find_case(config, "mlp", "sgd").parameters == {
        **find_case(load_config(), "mlp", "sgd").parameters,
        "learning_rate": 0.001,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "c.yaml").write_text("dataset: ä.csv\r\n\r\nseed: 3\r\n", encoding=encoding)
    assert read_config_file(tmp_path / "c.yaml") == {"dataset": "ä.csv", "seed": 3}


@pytest.mark.parametrize(("text", "message"), [("seed: 1\n\tcases: a\n", "line 2"), ("seed=1", "expected lines")])
def test_a_broken_config_file_is_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=f"c.yaml.*{message}"):
        read_config_file(tmp_path / "c.yaml")


def test_lists_in_a_case_advance_together():
    config = load_config({"parameters": {"gemm": {"both": {"m": [1, 2], "n": ["3", "4"], "k": 5}}}})
    points = [case for case in list_cases(config, "gemm") if case.sweep]
    assert [(case.name, case.parameters["n"]) for case in points] == [("both[m=1]", 3), ("both[m=2]", 4)]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"m": [1, 2], "n": [3]}, "same length"),
        ({"m": [1, 1]}, "twice"),
        ({"m": 1.5}, "whole number"),
        ({"rows": 1}, "choose from"),
    ],
)
def test_a_bad_case_is_named(case, message):
    with pytest.raises(InputError, match=message):
        list_cases(load_config({"parameters": {"gemm": {"square": case}}}), "gemm")


def test_the_defaults_the_schema_and_the_manual_agree():
    defaults = load_config()
    assert load_config(defaults) == defaults
    schema = yaml.safe_load((ROOT / "workflow/schemas/config.schema.yaml").read_bytes())
    documented = re.findall(
        r"`(\w+)`(?=.* \| .* \|$)", (ROOT / "config/README.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert set(defaults) == set(schema["properties"])
    assert set(defaults) <= set(documented)
    assert all(list_cases(defaults, workload) for workload in list_ladders(defaults))


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))


@pytest.mark.parametrize("text", ["parameters: &a {gemm: *a}", "cases: " + "[" * 50_000, LAUGHS], ids=len)
def test_yaml_that_is_endless_or_too_deep_is_refused(tmp_path, text):
    (tmp_path / "my.yaml").write_text(text)
    with pytest.raises(InputError, match=r"my\.yaml.*(refers to itself|nested over)"):
        read_config_file(tmp_path / "my.yaml")
    with pytest.raises(InputError, match="parameters must be nested as"):
        load_config({"parameters": text})


def test_the_version_stands_once():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert "version" not in project["project"]
    assert f'"{kl.__version__}"' in (ROOT / project["tool"]["hatch"]["version"]["path"]).read_text()
