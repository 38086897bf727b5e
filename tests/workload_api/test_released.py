"""What users wrote against version 0.1. The files under released/ are frozen."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import run_bench, run_cli

from kernel_ladder.config import load_config, read_config_file
from kernel_ladder.formats.conv_files import read_filters, read_input
from kernel_ladder.workload.cases import list_cases, section_variants

RELEASED = Path(__file__).with_name("released")
OPTIONS = {
    "bench": "--case --set --json --save --config --configfile",
    "compare": "--threshold --drift",
    "convert": "--case --set --config --configfile",
    "devices": "--json --config",
    "grade": "--case --set --precision --config --configfile",
    "new": "--backend --from",
    "offload": "",
    "profile": "--case --set --sanitize --no-sanitize --config --configfile",
    "publish": "--from",
    "report": "",
    "run": "",
    "tune": "--case --set --most --config --configfile",
}


@pytest.mark.parametrize("workload", ["mlp", "normalize", "gemm", "cnn", "conv"])
def test_a_copy_of_the_whole_released_config_gives_the_cases_that_the_workloads_declare(workload):
    config = load_config(read_config_file(RELEASED / "config.yaml"))
    names = [name for name in config["parameters"][workload] if name != "defaults"]
    declared = {case.name: case.parameters for case in list_cases(load_config(), workload)}
    assert {case.name: case.parameters for case in list_cases(config, workload) if case.name in names} == {
        name: declared[name] for name in names
    }
    assert (
        workload not in config["sweeps"]
        or section_variants(config, workload, "sweeps") == config["sweep_variants"][workload]
    )


def test_defaults_fill_in_only_what_a_case_leaves_out():
    cases = {
        case.name: case.parameters for case in list_cases(load_config(read_config_file(RELEASED / "quick.yaml")), "mlp")
    }
    assert [(cases[name]["samples"], cases[name]["epochs"]) for name in ("sgd", "celsius")] == [(400, 2), (None, 200)]


def test_every_command_keeps_its_options():
    import typer.main

    from kernel_ladder.cli import make_app

    commands = typer.main.get_command(make_app()).commands
    for name, options in OPTIONS.items():
        offered = {flag for parameter in commands[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert set(options.split()) <= offered, name


def test_bench_keeps_the_keys_of_its_record():
    done = run_bench("gemm", "cpu", "--case", "ragged", "--configfile", RELEASED / "quick.yaml", "--json")
    old, new = json.loads((RELEASED.parents[1] / "measure/record_version_1.json").read_bytes()), json.loads(done.stdout)
    assert set(old) <= set(new) and set(old["results"][0]) <= set(new["results"][0])
    assert new["results"][0]["parameters"] == {"batch": 3, "m": 37, "n": 83, "k": 51}


def test_convert_writes_what_the_released_readers_read(tmp_path):
    done = run_cli("convert", tmp_path, "--set", "channels=2", "--set", "filter_count=3", "--set", "size=4")
    assert done.returncode == 0, done.stderr
    assert read_filters(tmp_path / "filters.coo").shape == (3, 2, 3, 3)
    np.testing.assert_array_equal(read_input(tmp_path / "input.txt"), read_input(tmp_path / "input.coo"))
