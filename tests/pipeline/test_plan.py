"""What is selected and what is timed, with real jobs but without Snakemake."""

import json
import shutil
from contextlib import chdir
from fcntl import LOCK_NB, LOCK_SH, flock
from functools import cache
from pathlib import Path

import numpy
import pytest
from pipeline.folders import CONFIG, LADDER, ON_A_GPU, RIGHT, WORKLOAD, WRONG, add_variant, results, statuses
from sample_images import csv_text, digits
from support import gpu_absence

from kernel_ladder import store
from kernel_ladder.backends import c
from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.config import load_config
from kernel_ladder.errors import InputError
from kernel_ladder.measure import engine
from kernel_ladder.measure.engine import Engine
from kernel_ladder.paths import PACKAGE, ROOT
from kernel_ladder.pipeline import jobs, launch
from kernel_ladder.pipeline.plan import Plan
from kernel_ladder.pipeline.selection import Selection
from kernel_ladder.pipeline.workarounds import Request
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.variant.tuning import store_tuning
from kernel_ladder.workload.oracle import Oracle

HERE = Path()
BOTH_OK = {"small": "ok", "tall": "ok"}
TALLER = {"parameters": {"twice": {"tall": {"count": 301}}}}


def make_plan(*targets, forced=(), on_cluster=False, **changes):
    config = load_config(CONFIG, {"variants": "first,second"}, changes)
    return Plan(config, lambda: Request(list(targets), list(forced), on_cluster=on_cluster))


def missing_files(plan):
    return {job: paths for job in plan.chosen if not Path((paths := plan.timed(job.name))["batch"]).exists()}


def due(*targets, **changes):
    return [job.spec.name for job in missing_files(make_plan(*targets, **changes))]


def carry_out(plan):
    """As the rules `benchmark` and `record` do."""
    for job, paths in missing_files(plan).items():
        jobs.benchmark(plan.config, plan.request.place, paths["batch"], paths["record"], *plan.arguments(job.id))
        job.record.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(paths["record"], job.record)


def during_measurement(monkeypatch, before=lambda: None, after=lambda: None):
    def once(*arguments, real=Engine.measure):
        monkeypatch.setattr(Engine, "measure", real)
        before()
        records = real(*arguments)
        after()
        return records

    monkeypatch.setattr(Engine, "measure", once)


def run(*targets, **changes):
    carry_out(make_plan(*targets, **changes))


def edit(variant, header):
    Path(LADDER, variant, "term.h").write_text(header)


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


def test_a_default_that_is_given_again_is_no_change():
    assert due(**load_config(CONFIG, {"variants": "first,second"})) == due(pass_budget_s="6") == []


def test_nothing_is_due_after_a_run_even_in_a_moved_folder():
    assert statuses(HERE, "first") == BOTH_OK
    assert due() == due(time_limit_s=99, download_timeout=1, dataset="fashion-mnist") == due(cases="tall") == []


@pytest.mark.parametrize("name", ["kernel.c", "term.h", "variant.toml"])
def test_an_edit_retimes_only_the_variant_that_uses_the_file(name):
    with Path(LADDER, "second", name).open("a") as file:
        file.write("\n")
    assert due() == ["second"]


def test_an_edit_of_the_workload_retimes_its_variants():
    Path(LADDER, "workload.py").write_text(WORKLOAD + "\n")
    assert due() == ["first", "second"]


@pytest.mark.parametrize(
    ("name", "expected"), [("backends/build.py", 2), ("measure/engine.py", 2), ("cli/bench.py", 0)]
)
def test_an_edit_of_the_harness_retimes_everything(monkeypatch, name, expected):
    real = store.file_digest
    monkeypatch.setattr(store, "file_digest", lambda path: "edited" if path == PACKAGE / name else real(path))
    monkeypatch.setattr(store, "harness_key", cache(store.harness_key.__wrapped__))
    assert len(due()) == expected


@pytest.mark.parametrize("change", [{"seed": 1}, {"time_budget_s": 0.02}, {"cpu_threads": 999}])
def test_a_measurement_key_retimes_everything(change):
    assert due(**change) == ["first", "second"]


def test_a_stored_tuning_retimes_its_variant_on_that_device_alone():
    config = load_config(CONFIG)
    store_tuning(find_variant(config, "twice", "first"), "Another device", config, {"TILE": 2})
    assert due() == []
    store_tuning(find_variant(config, "twice", "first"), cpu_name(), config, {"TILE": 2})
    assert due() == ["first"]


def test_a_new_compiler_retimes_only_its_back_end(monkeypatch):
    run(variants="reference")
    monkeypatch.setattr(c, "fingerprint", lambda *_: {"compiler": "cc 99.0"})
    assert due(variants="first,reference") == ["first"]


def test_on_a_cluster_only_a_node_can_report_new_hardware(monkeypatch):
    run(on_cluster=True)
    monkeypatch.setattr(c, "fingerprint", lambda *_: {"compiler": "cc 99.0"})
    assert due(on_cluster=True) == []
    assert due(on_cluster=True, cpu_threads=999) == ["first", "second"]
    jobs.detect(load_config(CONFIG), "cluster", "cpu")
    assert due(on_cluster=True) == ["first", "second"]


def test_a_changed_case_is_timed_and_the_others_are_kept():
    before = results(HERE, "first")
    run("first", **TALLER)
    assert results(HERE, "first")["small"] == before["small"]
    assert results(HERE, "first")["tall"]["parameters"]["count"] == 301


def test_forcing_one_case_loses_no_other():
    before = results(HERE, "first")
    run("first", forced=["twice_first"], cases="tall")
    assert results(HERE, "first")["small"] == before["small"]
    assert results(HERE, "first")["tall"] != before["tall"]
    assert due() == []


def test_going_back_to_a_config_finds_its_results(capsys):
    before = results(HERE, "first")
    run("first", cases="tall", time_budget_s=0.001)
    assert list(results(HERE, "first")) == ["tall"]
    assert "twice/first: left out small" in capsys.readouterr().err
    run("first")
    assert results(HERE, "first") == before


def test_a_wrong_result_stands_and_going_back_to_a_kernel_finds_its_results():
    before = results(HERE, "first")
    edit("first", WRONG)
    run("first", cases="small")
    assert statuses(HERE, "first") == {"small": "incorrect"}
    assert due("first", cases="small") == []
    edit("first", RIGHT)
    run("first", cases="small")
    assert results(HERE, "first") == before
    assert due() == []


def test_a_kernel_saved_after_planning_is_not_taken_for_the_planned_one():
    edit("first", WRONG)
    plan = make_plan("first")
    plan.batches()
    edit("first", RIGHT + "\n")
    carry_out(plan)
    assert statuses(HERE, "first") == BOTH_OK
    edit("first", WRONG)
    run("first")
    assert set(statuses(HERE, "first").values()) == {"incorrect"}


def test_an_edit_that_is_undone_within_the_job_is_not_taken_for_the_kernel(monkeypatch):
    edit("first", WRONG)
    during_measurement(monkeypatch, lambda: edit("first", RIGHT), lambda: edit("first", WRONG))
    run("first", cases="small")
    assert statuses(HERE, "first") == {"small": "incorrect"}


def test_an_edit_while_a_job_waits_or_times_is_followed(monkeypatch):
    during_measurement(monkeypatch, after=lambda: edit("first", WRONG))
    run("first", forced=["first"], cases="small")
    assert statuses(HERE, "first") == {"small": "incorrect"}


def test_timed_jobs_share_the_machine_only_under_the_locks_and_with_memory_to_spare(monkeypatch):
    monkeypatch.setattr("kernel_ladder.pipeline.plan.least_memory_bytes", lambda: 80e9)
    monkeypatch.setattr("kernel_ladder.pipeline.plan.memory_cap", lambda: (128e9, ""))
    assert make_plan().threads("gemm/cpu", 16) == 16  # With no lock to wait on, it needs every core.
    plan = make_plan(exclusive=True)
    assert [plan.threads("gemm/cpu", cores) for cores in (2, 8, 16, 64)] == [1, 1, 1, 4]
    monkeypatch.setattr("kernel_ladder.pipeline.plan.memory_cap", lambda: (16e9, ""))
    assert plan.threads("gemm/cpu", 16) == 8


def test_timing_waits_for_builds_and_references(monkeypatch, tmp_path):
    def probe(*arguments, real=engine.sample_together):
        with (tmp_path / "locks/timing").open() as lock, pytest.raises(BlockingIOError):
            flock(lock, LOCK_SH | LOCK_NB)
        probed.append(True)
        return real(*arguments)

    probed = []
    monkeypatch.setattr("kernel_ladder.locks.LOCKS", tmp_path / "locks")
    monkeypatch.setattr(engine, "sample_together", probe)
    run("first", forced=["first"], cases="small", exclusive=True)
    assert probed


def test_the_report_keeps_other_records_while_they_hold():
    before = make_plan("first")
    assert before.shown_records() == ["results/twice/first.json", "results/twice/second.json"]
    mark = before.report_mark()
    edit("second", WRONG)
    assert make_plan("first").shown_records() == ["results/twice/first.json"]
    assert make_plan("first").report_mark() != mark


def test_a_deleted_record_is_timed_again():
    before = results(HERE, "first")
    Path("results/twice/first.json").unlink()
    run()
    assert all(result != before[case] for case, result in results(HERE, "first").items())


def with_time(value):
    def damage(text):
        record = json.loads(text)
        record["results"][0]["compute"]["median_ms"] = value
        return json.dumps(record)

    return damage


DAMAGES = [lambda text: text[:200], lambda text: "", *map(with_time, [None, 0, float("nan"), "fast"])]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_record_gets_one_line_and_is_put_together_again(capsys, damage):
    record = Path("results/twice/first.json")
    whole = record.read_text()
    record.write_text(damage(whole))
    assert make_plan("second").shown_records() == ["results/twice/second.json"]
    run()
    assert json.loads(record.read_text()) == json.loads(whole)
    assert capsys.readouterr().err.count("results/twice/first.json was damaged") == 1


@pytest.mark.parametrize("damage", [DAMAGES[0], lambda text: text.replace('"median_ms": ', '"median_ms": 1')])
def test_a_damaged_store_entry_is_timed_again(damage):
    before, entry = results(HERE, "first"), next(Path("results/.store/twice/first").glob("*/*.json"))
    entry.write_text(damage(entry.read_text()))
    run()
    assert [result == before[case] for case, result in results(HERE, "first").items()].count(True) == 1
    assert due() == []


def test_a_record_of_an_earlier_release_is_kept_when_it_is_replaced(capsys):
    released = (ROOT / "tests/measure/record_version_1.json").read_bytes()
    for name in (".store", ".state"):
        shutil.rmtree(f"results/{name}")
    Path("results/twice/first.json").write_bytes(released)
    run("first", cases="small")
    assert Path(capsys.readouterr().err.splitlines()[0].partition("a copy is in ")[2]).read_bytes() == released


@pytest.mark.skipif(not gpu_absence(), reason="needs a machine with no GPU")
def test_require_gpu_turns_a_finished_skip_into_a_failure_and_back():
    Path(LADDER, "gpu.cu").write_text(ON_A_GPU)
    for required, status in ((False, "skipped"), (True, "failed"), (False, "skipped")):
        plan = make_plan(variants="gpu", require_gpu=required, emulate=False)
        assert plan.preparations("twice/gpu") == []
        carry_out(plan)
        assert results(HERE, "gpu")["small"]["status"] == status
        assert gpu_absence() in results(HERE, "gpu")["small"]["reason"]


def test_a_reference_that_no_variant_can_use_is_not_computed(monkeypatch):
    add_variant(HERE, "slow", toml="nominal_gflops = 1e-12")
    prepared = []
    monkeypatch.setattr(Oracle, "prefetch", lambda oracle, precision: prepared.append(precision))
    for variants, expected in (("slow", []), ("slow,first", ["fp32"])):
        plan = make_plan(variants=variants)
        jobs.reference(plan.config, "", *plan.case_arguments("parameters", "twice", "tall"))
        assert prepared == expected


def test_a_case_follows_the_content_of_its_files():
    def references():
        named = {"cnn": {"full": {"model": "model.hdf5"}}}
        plan = make_plan(
            workloads="mlp,cnn", cases="sgd,celsius,full", dataset="d.csv", parameters=named, variants="cpu"
        )
        return {Path(path) for job in plan.chosen for path in plan.preparations(job.id)}

    images, labels = digits()
    Path("d.csv").write_text(csv_text(labels, images))
    Path("model.hdf5").write_text("one")
    before = references()
    Path("model.hdf5").write_text("two")
    assert {path.parent.name for path in references() - before} == {"full"}
    Path("d.csv").write_text(csv_text(labels[::-1], images))
    assert {path.parent.name for path in references() - before} == {"full", "sgd"}


@pytest.mark.parametrize(
    ("targets", "changes", "expected"),
    [
        (["MLP"], {"variants": "CPU,naive"}, {"mlp/cpu", "mlp/naive"}),
        (["tensor_core"], {"workloads": "mlp,gemm"}, {"mlp/tensor_core", "gemm/tensor_core"}),
        (["mlp_tensor_core", "twice_first"], {}, {"mlp/tensor_core", "twice/first"}),
        (["cpu"], {"cases": "minibatch"}, {"mlp/cpu"}),
        (["gemm_cpu"], {"cases": "minibatch,square"}, {"gemm/cpu"}),
        (["sweeps"], {"variants": "cpu", "cases": "size", "workloads": "gemm"}, {"sweeps/gemm/cpu"}),
        (["sweeps", "gemm"], {"sweep_variants": {"gemm": ["naive"]}}, {"sweeps/gemm/naive"}),
        (["all", "sweeps"], {"variants": "first"}, {"twice/first", "sweeps/twice/first"}),
        (["shapes", "twice"], {}, {"shapes/twice/first"}),
        (["shapes", "twice"], {"shape_variants": {"twice": ["second"]}}, {"shapes/twice/second"}),
    ],
)
def test_targets_and_config_narrow_the_run(targets, changes, expected):
    selection = Selection(load_config(CONFIG, {"workloads": ""}, changes))
    assert {job.name for job in selection.chosen(targets)} == expected


@pytest.mark.parametrize(
    ("targets", "changes", "message"),
    [
        ([], {"variants": "frist"}, "unknown variant 'frist' .did you mean 'first'.*choose from: first"),
        ([], {"workloads": "gem"}, "did you mean 'gemm'"),
        ([], {"cases": "sgd"}, "unknown case 'sgd'.*tall"),
        ([], {"kernel_dirs": "nowhere"}, "kernel_dirs: .*nowhere"),
        (["mlp"], {}, "nothing to run"),
        (["shapes"], {"shape_variants": {"twice": ["third"]}}, "shape_variants: unknown twice variant 'third'"),
    ],
)
def test_a_wrong_name_gets_the_choices(targets, changes, message):
    with pytest.raises(InputError, match=message):
        Selection(load_config(CONFIG, changes)).chosen(targets)


def test_a_suites_problem_that_cannot_be_read_stops_no_other(capsys):
    problem = "class Model(nn.Module): pass\ndef get_inputs(): return []\ndef get_init_inputs(): return []\n"
    Path("level").mkdir()
    Path("level/1_whole.py").write_text(problem)
    Path("level/2_cut.py").write_text(problem + "size = (")
    selection = Selection(load_config({"kernel_dirs": "level", "variants": "eager"}))
    assert [job.name for job in selection.chosen([])] == ["1_whole/eager"]
    assert capsys.readouterr().err.count("2_cut is left out: ") == 1


@pytest.mark.parametrize("has_bytecode", [True, False])
def test_jobs_keep_bytecode_in_the_cache_where_the_libraries_have_none(monkeypatch, has_bytecode):
    monkeypatch.setenv("XDG_CACHE_HOME", "/cache")
    monkeypatch.setattr("sys.pycache_prefix", None)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr(numpy.__spec__, "cached", __file__ if has_bytecode else "absent.pyc")
    monkeypatch.setattr(launch, "bytecode_variables", launch.bytecode_variables.__wrapped__)
    command = launch.python_command(in_conda=False)
    assert ("PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=/cache/kernel-ladder/bytecode" in command) != has_bytecode
