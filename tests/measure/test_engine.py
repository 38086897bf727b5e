import json
import os
import pickle
import platform
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from one_file import run_file
from support import (
    SMALL_GEMM,
    gpu_absence,
    make_case,
    make_oracle,
    quick_config,
    run_bench,
    run_cli,
    run_variant,
    variants,
    write_gemm_variant,
)

from kernel_ladder.errors import InputError
from kernel_ladder.files import scratch_folder
from kernel_ladder.measure.checks import Checker
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.worker import Worker
from kernel_ladder.variant.finding import find_variant, read_variant

SETTINGS = [f"--set={name}={size}" for name, size in SMALL_GEMM.items()]
no_gpu = pytest.mark.skipif(not gpu_absence(), reason="there is a GPU")


def run(folder, *sizes, **config):
    cases = [make_case("gemm", **size) for size in sizes or [SMALL_GEMM]]
    return run_variant(read_variant(folder), cases, quick_config(**config))


@pytest.mark.parametrize(
    ("before", "status", "reason"),
    [
        ("return", "incorrect", "never written"),
        ("not C", "failed", "does not compile: kernel.c:6:"),
        ("*(volatile int*)0 = 1", "failed", "crashed: Segmentation fault"),
        ("exit(3)", "failed", "exit status 3"),
        ("void missing(void); missing()", "failed", "undefined symbol: missing"),
    ],
)
def test_a_bad_variant_gets_a_record_with_the_cause_and_no_times(tmp_path, before, status, reason):
    (result,) = run(write_gemm_variant(tmp_path, before)).results
    assert (result.status, result.compute, result.end_to_end) == (status, None, None)
    assert reason in result.reason


def test_a_hang_is_ended_with_its_worker(tmp_path):
    note = f'FILE* f = fopen("{tmp_path}/pid", "w"); fprintf(f, "%d", getpid()); fclose(f)'
    (result,) = run(write_gemm_variant(tmp_path / "mine", f"{note}; pause()"), time_limit_s=4).results
    assert (result.status, "hung" in result.reason) == ("failed", True)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_crash_in_one_case_spares_the_next(tmp_path):
    record = run(write_gemm_variant(tmp_path, "if (k == 1234) abort()"), {**SMALL_GEMM, "k": 1234}, SMALL_GEMM)
    assert [result.status for result in record.results] == ["failed", "ok"]
    assert record.is_failure


def test_cases_that_share_a_check_shape_check_it_once(tmp_path):
    log = tmp_path / "calls"
    folder = write_gemm_variant(tmp_path / "mine")
    with (folder / "host.py").open("a") as host:
        host.write(f"        with open({str(log)!r}, 'a') as log: print(s.k, file=log)\n")
    record = run(folder, SMALL_GEMM, {**SMALL_GEMM, "k": 17})
    assert [result.status for result in record.results] == ["ok", "ok"]
    assert log.read_text().split() == ["21", "72", "128", "128"] * 2 + ["16", "17"]  # The sanitizer's come second.


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("jit", "shapes"), [("true", [16, 17, 21, 72, 128, 128]), ("false", [])])
def test_a_jit_variant_is_set_up_once_for_every_shape_as_it_is_built(tmp_path, jit, shapes, workers):
    log = tmp_path / "calls"
    log.touch()
    folder = write_gemm_variant(tmp_path / "mine", "abort()", f"jit = {jit}")
    with (folder / "host.py").open("a") as host:
        host.write(f"        with open({str(log)!r}, 'a') as log: print(s.k, file=log)\n")
    cases = [make_case("gemm", **SMALL_GEMM | {"k": k}) for k in (16, 17)]
    Engine(quick_config()).compile(read_variant(folder), cases, workers)
    assert sorted(map(int, log.read_text().split())) == shapes


def test_a_variants_folder_gets_no_bytecode(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    assert run(write_gemm_variant(tmp_path)).status == "ok"
    assert not list(tmp_path.rglob("*.pyc"))


def test_a_variant_over_its_budget_is_skipped_and_says_how_to_run_it(tmp_path):
    (result,) = run(write_gemm_variant(tmp_path, toml="nominal_gflops = 1e-9")).results
    assert (result.status, "raise pass_budget_s" in result.reason) == ("skipped", True)


def test_bench_prints_only_the_record_and_saves_the_result(tmp_path):
    write_gemm_variant(tmp_path / "mine", 'write(1, "noise", 5)')
    done = run_bench("GEMM", "./mine", "--json", "--save", "out.npz", *SETTINGS, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "record.json").write_text(done.stdout)
    record = Record.load(tmp_path / "record.json")
    assert record.to_json() == done.stdout
    (result,) = record.results
    assert result.compute.low_ms <= result.compute.median_ms <= result.compute.high_ms
    assert "-O3" in record.devices[result.device]["flags"]
    inputs = make_oracle("gemm", **SMALL_GEMM).inputs(0)
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_allclose(saved["output"], inputs["a"] @ inputs["b"], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gem", "cpu"], "did you mean 'gemm'"),
        (["gemm", "naiv"], "choose from: "),
        (["gemm", "cpu", "--case", "round"], "square"),
        (["gemm", "cpu", "--set", "m=1.5"], "whole number"),
        (["gemm", "./nowhere"], "variant.toml"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message):
    done = run_bench(*arguments)
    assert (done.returncode, done.stderr.count("\n"), done.stdout) == (2, 1, "")
    assert message in done.stderr


@no_gpu
@pytest.mark.parametrize(("required", "status"), [(False, "skipped"), (True, "failed")])
def test_a_gpu_variant_without_a_gpu(required, status):
    config = quick_config(require_gpu=required, emulate=False)
    record = run_variant(find_variant(config, "gemm", "naive"), [make_case("gemm")], config)
    assert record.status == status
    assert gpu_absence() in record.worst.reason


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format_version": 1}', '{"format_version": 99}', '{"format_version": "1"}']
)
def test_a_broken_or_newer_record_is_named(tmp_path, text):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(InputError, match=r"record\.json") as raised:
        Record.load(tmp_path / "record.json")
    assert ("needs a newer" in str(raised.value)) == ("99" in text)


def test_devices_lists_the_cpu_and_either_the_gpu_or_the_remedy():
    done = run_cli("devices", "--json", "--config=exclusive=false")
    found = {device["backend"]: device for device in json.loads(done.stdout)}
    assert found["numpy"]["ceilings"]["copy_gb_s"] > 0
    if gpu_absence():
        assert found["cuda"]["reason"] == gpu_absence()
    else:
        assert 0 < found["cuda"]["ceilings"]["fp32_gflops"] < found["cuda"]["limits"]["gflops"]["fp32"]


def test_every_shipped_variant_states_its_idea_and_only_peers_use_libraries():
    for (spec,), _, _ in variants():
        assert spec.idea.endswith(".")
        assert spec.peer == (spec.source is None), spec.name


def test_a_hung_worker_under_a_launcher_ends_when_its_parent_hangs_up(tmp_path):
    spec = read_variant(write_gemm_variant(tmp_path, "pause()"))
    with Worker(spec, quick_config(), tool=["sh", "-c", '"$@"; exit', "sh"]) as worker:
        worker.open()
        worker.build({})
        Checker(worker, make_oracle("gemm", **SMALL_GEMM))
        worker._channel.send(pickle.dumps(("sample", (False,), {}, False)))
        worker._channel.close()
        assert worker._process.wait(30) == -signal.SIGKILL


def test_a_record_of_format_version_1_opens_whole():
    """The file is frozen: a later format must migrate it."""
    path = Path(__file__).with_name("record_version_1.json")
    stored, record = json.loads(path.read_bytes()), Record.load(path)
    assert record.devices == stored["devices"] and record.sources == stored["sources"]
    assert [result.compute.samples_ms for result in record.results] == [
        result["compute"]["samples_ms"] for result in stored["results"]
    ]


def test_a_version_1_record_is_marked_and_survives_a_save(tmp_path):
    record = Record.load(Path(__file__).with_name("record_version_1.json"))
    assert all(result.older_rule and result.kernel == result.compute for result in record.results)
    record.save(tmp_path / "record.json")
    assert Record.load(tmp_path / "record.json") == record


@pytest.mark.parametrize("time", [None, 0, -1, float("nan"), "fast"])
def test_a_record_with_an_impossible_time_is_named_and_an_unknown_key_is_not(time):
    stored = json.loads(Record.load(Path(__file__).with_name("record_version_1.json")).to_json())
    stored["later"] = stored["results"][0]["later"] = stored["results"][0]["kernel"]["later"] = 1
    assert Record.from_json(json.dumps(stored), "r.json").status == "ok"
    stored["results"][0]["kernel"]["median_ms"] = time
    with pytest.raises(InputError, match=r"r\.json is not a whole .*kernel"):
        Record.from_json(json.dumps(stored), "r.json")


def test_a_variant_that_prints_without_end_is_stopped(tmp_path):
    (result,) = run(
        write_gemm_variant(tmp_path, "static char text[1 << 16]; for (;;) write(1, text, sizeof text)")
    ).results
    assert (result.status, "prints without end" in result.reason) == ("failed", True)


TEMPORARIES = """
import resource, numpy as np
faults = []
def solve(x):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    temporaries = [np.ones(3 << 20, np.uint8) for _ in range(35)]
    del temporaries
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    assert len(faults) < 5 or min(faults) < 500, faults
    return 2 * x
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_call_does_not_pay_again_for_the_pages_of_its_temporaries(tmp_path):
    result = run_file(tmp_path, "mine.py", TEMPORARIES, times=True)
    assert result.status == "ok", result.reason


def test_a_scratch_folder_of_a_killed_run_is_removed_and_a_live_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    killed = "import os; from kernel_ladder.files import *; held = scratch_folder(); held.__enter__(); os._exit(0)"
    subprocess.run([sys.executable, "-c", killed], env={**os.environ, "TMPDIR": str(tmp_path)}, check=True)
    (left,) = tmp_path.iterdir()
    with scratch_folder() as live, scratch_folder():
        assert live.is_dir() and not left.exists()
    assert not list(tmp_path.iterdir())
