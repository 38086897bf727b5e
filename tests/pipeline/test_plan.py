"""What is selected and what is due, with real jobs but without Snakemake."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from pipeline.folders import CONFIG, RIGHT, WRONG, add_variant
from sample_images import csv_text, digits
from support import gpu_absence

from kernel_ladder.backends import c
from kernel_ladder.errors import InputError
from kernel_ladder.measure.record import Record
from kernel_ladder.pipeline import jobs
from kernel_ladder.pipeline.ledger import ORDERS, record_path
from kernel_ladder.pipeline.plan import Plan
from kernel_ladder.pipeline.request import Request
from kernel_ladder.spec.config import load_config

BOTH = ["small", "tall"]


def make_plan(*targets, forced=(), on_cluster=False, **changes):
    config = load_config(CONFIG, {"variants": "first,second"}, changes)
    return Plan(config, Request(list(targets), list(forced), on_cluster=on_cluster))


def due(*targets, **changes):
    return {job.spec.name: job.due for job in make_plan(*targets, **changes).benchmarks.values() if job.due}


def run(*targets, **changes):
    plan = make_plan(*targets, **changes)
    plan.write_orders([])
    for name in plan.benchmarks:
        jobs.benchmark(json.loads(ORDERS.read_bytes()), name)


def results(variant):
    return {result.case: result for result in Record.load(record_path(f"gemm/{variant}")).results}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    add_variant(folder, "first", toml="[defines]\nTILE = 1\n[tune]\nTILE = [1, 2]")
    add_variant(folder, "second")
    with chdir(folder):
        run()
    return folder


@pytest.fixture(autouse=True)
def folder(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "moved"))


def test_nothing_is_due_after_a_run_even_in_a_moved_folder():
    assert [result.status for result in results("first").values()] == ["ok", "ok"]
    assert due() == due(time_limit_s=99, download_timeout=1, dataset="fashion-mnist") == {}


@pytest.mark.parametrize("name", ["kernel.c", "term.h", "host.py", "variant.toml"])
def test_an_edit_retimes_only_the_variant_that_uses_the_file(name):
    with Path("my kernels/second", name).open("a") as file:
        file.write("\n")
    assert due() == {"second": BOTH}


@pytest.mark.parametrize("change", [{"seed": 1}, {"time_budget_s": 0.02}, {"cpu_threads": 999}])
def test_a_measurement_key_retimes_everything(change):
    assert due(**change) == {"first": BOTH, "second": BOTH}


def test_a_stored_tuning_retimes_its_variant():
    Path("tuning/some-device/gemm").mkdir(parents=True)
    Path("tuning/some-device/gemm/first.json").write_text('{"defines": {"TILE": 2}}')
    assert due() == {"first": BOTH}


def test_a_new_compiler_retimes_only_its_back_end(monkeypatch):
    run(variants="numpy")
    monkeypatch.setattr(c, "tool_version", lambda *command: "cc 99.0")
    assert due(variants="first,numpy") == {"first": BOTH}


def test_on_a_cluster_only_a_node_can_report_new_hardware(monkeypatch):
    monkeypatch.setattr(c, "tool_version", lambda *command: "cc 99.0")
    assert due(on_cluster=True) == {}
    jobs.detect({"config": load_config()}, "cpu")
    assert due(on_cluster=True) == {"first": BOTH, "second": BOTH}


def test_a_changed_case_is_timed_and_the_others_are_kept():
    before, change = results("first"), {"parameters": {"gemm": {"tall": {"m": 41}}}}
    assert due("first", **change) == {"first": ["tall"]}
    run("first", **change)
    assert results("first")["small"] == before["small"]
    assert results("first")["tall"].parameters["m"] == 41


def test_a_subset_of_cases_loses_no_other():
    before = results("first")
    assert due(cases="tall") == {}
    run("first", forced=["gemm_first"], cases="tall")
    assert list(results("first")) == BOTH
    assert results("first")["small"] == before["small"]
    assert results("first")["tall"].compute != before["tall"].compute
    assert due() == {}


def test_the_report_keeps_other_records_while_they_hold():
    assert make_plan("first").records == ["results/gemm/first.json", "results/gemm/second.json"]
    Path("my kernels/second/term.h").write_text(WRONG)
    assert make_plan("first").records == ["results/gemm/first.json"]


def test_a_deleted_record_is_timed_again():
    record_path("gemm/first").unlink()
    assert due() == {"first": BOTH}


def test_an_interrupted_job_loses_no_finished_case(monkeypatch):
    def interrupt(*arguments):
        record_path("gemm/first").unlink()  # as Snakemake does
        raise KeyboardInterrupt

    change = {"parameters": {"gemm": {"tall": {"m": 41}}}}
    monkeypatch.setattr(jobs, "run_variant", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run("first", **change)
    assert due("first", **change) == {"first": ["tall"]}


def test_a_failure_is_recorded_and_tried_again():
    Path("my kernels/first/term.h").write_text(WRONG)
    run("first", cases="small")
    assert {case: result.status for case, result in results("first").items()} == {"small": "incorrect"}
    assert due("first", cases="small") == {"first": ["small"]}
    Path("my kernels/first/term.h").write_text(RIGHT)
    run("first", cases="small")
    assert due("first", cases="small") == {}


@pytest.mark.skipif(not gpu_absence(), reason="needs a machine with no GPU")
def test_require_gpu_turns_a_finished_skip_into_a_failure_and_back():
    for required, status in ((False, "skipped"), (True, "failed"), (False, "skipped")):
        run(variants="naive", require_gpu=required)
        assert results("naive")["small"].status == status
        assert gpu_absence() in results("naive")["small"].reason


def test_a_case_follows_the_content_of_its_files():
    def keys():
        named = {"cnn": {"full": {"model": "model.hdf5"}}}
        plan = make_plan(
            workloads="mlp,cnn", variants="cpu", cases="sgd,celsius,full", dataset="d.csv", parameters=named
        )
        return {case: key for job in plan.benchmarks.values() for case, key in job.keys.items()}

    images, labels = digits()
    Path("d.csv").write_text(csv_text(labels, images))
    Path("model.hdf5").write_text("one")
    before = keys()
    Path("model.hdf5").write_text("two")
    assert {case for case, key in keys().items() if key != before[case]} == {"full"}
    Path("d.csv").write_text(csv_text(labels[::-1], images))
    assert {case for case, key in keys().items() if key != before[case]} == {"full", "sgd"}


@pytest.mark.parametrize(
    ("targets", "changes", "expected"),
    [
        (["MLP"], {"variants": "CPU,naive"}, {"mlp/cpu", "mlp/naive"}),
        (["tensor_core"], {"workloads": "mlp,gemm"}, {"mlp/tensor_core", "gemm/tensor_core"}),
        (["mlp_tensor_core", "gemm_first"], {}, {"mlp/tensor_core", "gemm/first"}),
        (["cpu"], {"cases": "minibatch"}, {"mlp/cpu"}),
        (["gemm_cpu"], {"cases": "minibatch,square"}, {"gemm/cpu"}),
        (["sweeps"], {"variants": "cpu", "cases": "size"}, {"sweeps/gemm/cpu"}),
        (["sweeps", "gemm"], {"sweep_variants": {"gemm": ["naive"]}}, {"sweeps/gemm/naive"}),
        (["all", "sweeps"], {"variants": "first"}, {"gemm/first", "sweeps/gemm/first"}),
    ],
)
def test_targets_and_config_narrow_the_run(targets, changes, expected):
    plan = make_plan(*targets, **{"workloads": "", "variants": "", "cases": "", **changes})
    assert set(plan.benchmarks) == expected


@pytest.mark.parametrize(
    ("targets", "changes", "message"),
    [
        ([], {"variants": "niave"}, "unknown variant 'niave' .did you mean 'naive'.*choose from: cpu"),
        ([], {"workloads": "gem"}, "did you mean 'gemm'"),
        ([], {"cases": "sgd"}, "unknown case 'sgd'.*square"),
        ([], {"kernel_dirs": "nowhere"}, "no variant.toml"),
        (["mlp"], {}, "nothing to run"),
        (["gemm_frist"], {}, "unknown target 'gemm_frist' .did you mean 'gemm_first'"),
    ],
)
def test_a_wrong_name_gets_the_choices(targets, changes, message):
    with pytest.raises(InputError, match=message):
        make_plan(*targets, **changes).check_targets(["all"])


@pytest.mark.parametrize(("name", "on_cluster"), [("{odd}", False), ("$(odd)", True)])
def test_a_name_that_snakemake_would_misread_is_refused(name, on_cluster):
    add_variant(Path(), name)
    with pytest.raises(InputError, match="rename it"):
        make_plan(name, variants="", on_cluster=on_cluster)


@pytest.mark.skipif(not gpu_absence(), reason="there is a GPU")
def test_a_skipped_variants_record_holds_the_users_settings():
    run(variants="naive", exclusive=True)
    record = Record.load(record_path("gemm/naive"))
    assert (record.status, record.config["exclusive"]) == ("skipped", True)
