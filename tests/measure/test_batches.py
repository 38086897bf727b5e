"""Many variants side by side: from Python, from the command line and from standard input."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from grading_support import sandbox_absence
from one_file import DOUBLE, write_workload
from support import QUICK, quick_config, run_bench
from threadpoolctl import threadpool_info, threadpool_limits

import kernel_ladder as kl
from kernel_ladder.errors import WrongResult
from kernel_ladder.locks import ROOM, Lock
from kernel_ladder.measure import sampling
from kernel_ladder.measure.judging import Bench
from kernel_ladder.measure.machine import OtherLoad
from kernel_ladder.workload.cases import find_case
from scripts import made_up_candidates as made_up

CODE = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void note(const char* file) { FILE* f = fopen(file, "a"); fprintf(f, "%d\\n", getpid()); fclose(f); }
void solve(const float* x, float* output, int count) {
    for (int i = 0; i < count; ++i) output[i] = 2 * x[i];
    AFTER;
}
"""
WITH_CASES = DOUBLE.replace("    def inputs", '    cases = {"usual": {}, "short": {"count": 40}}\n\n    def inputs')
COUNTING = DOUBLE.replace("return 2 * x", 'print(x.dtype, x.size, file=open("references", "a")); return 2 * x')
needs_sandbox = pytest.mark.skipif(bool(sandbox_absence()), reason="bubblewrap does not work here")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_workload(tmp_path / "ladder", WITH_CASES)


def write(name, after=""):
    Path(name).write_text(CODE.replace("AFTER", after))
    return name


def harness(**changes):
    return kl.Harness("./ladder", config={**QUICK, "cache_dir": "cache", "jobs": 3, **changes})


def noted(name):
    return [int(word) for word in Path(name).read_text().split()] if Path(name).exists() else []


def wait_until(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def from_standard_input(*settings, **options):
    settings = [*(f"{key}={value}" for key, value in QUICK.items()), "cache_dir=cache", *settings]
    command = [sys.executable, "-m", "kernel_ladder", "bench", "./ladder", "-", "--jsonl", "--no-peers"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*command, *(f"--config={one}" for one in settings)], text=True, **pipes, **options)


def answer(run, path):
    print(path, file=run.stdin, flush=True)
    return json.loads(run.stdout.readline())


def test_each_gets_its_own_verdict_in_a_process_of_its_own_and_leaves_nothing_running():
    daemon = 'if (!fork()) { setsid(); if (!fork()) { note("daemon"); pause(); } _exit(0); } sleep(1); abort()'
    expected = {
        write("right.c", 'note("right")'): "",
        write("wrong.c", "*output += 1"): "wrong_answer",
        write("broken.c", "not C"): "build",
        write("crashing.c", daemon): "crash",
        write("hanging.c", 'note("hanging"); pause()'): "time_limit",
        "missing.c": "error",
        write("other.c", 'note("other")'): "",
    }
    before = set(psutil.Process().children())
    with harness(time_limit_s=3) as judge:
        results = judge.bench_all(expected)
        assert all(map(has_ended, noted("daemon") + noted("hanging") + noted("right")))
    assert [result.record.worst.cause for result in results] == list(expected.values())
    assert noted("daemon") and not {*noted("right")} & {*noted("other")}
    assert results[0].peer is results[-1].peer and results[0].speedup_vs_peer > 0
    assert set(psutil.Process().children()) <= before


def test_the_reference_and_the_peer_are_made_once():
    write_workload(Path("ladder"), COUNTING)
    with harness() as judge:
        first, calls = judge.bench(write("a.c")), Path("references").read_text()
        assert judge.bench_all([write("c.c")])[0].peer is first.peer
        assert Path("references").read_text() == calls
        second = judge.bench(write("b.c", "*output += 1"))  # The reference is asked if that value is on a threshold.
    assert (first.status, second.status) == ("ok", "incorrect")
    assert second.outputs["output"][0] == pytest.approx(second.expected["output"][0] + 1)


def test_a_hang_is_paused_while_the_others_are_timed():
    looks = (
        'FILE* f = fopen("hanging", "r"); int pid; char path[40], state; while (!f || fscanf(f, "%d", &pid) < 1) '
        '{ usleep(1000); f = fopen("hanging", "r"); } fclose(f); sprintf(path, "/proc/%d/stat", pid); '
        'f = fopen(path, "r"); fscanf(f, "%*d %*s %c", &state); fclose(f); '
        'f = fopen("states", "a"); fputc(state, f); fclose(f)'
    )
    variants = [write("hanging.c", 'note("hanging"); for (volatile int i = 1; i;);'), write("right.c", looks)]
    with harness() as judge:
        results = judge.bench_each(variants)
        path, result = next(results)
        results.close()
    assert (path, result.status, Path("states").read_text()[-3:]) == ("right.c", "ok", "TTT")
    assert has_ended(noted("hanging")[0])
    # Being stopped is not held against it.
    assert not [path for path in Path("cache/results").glob("??/*.json") if "hanging.c" in path.read_text()]


def test_a_time_that_fails_a_sanity_check_in_a_crowd_is_taken_again_alone(monkeypatch):
    def refuse_in_a_crowd(checker, *_):
        if not checker.worker._turns.is_alone:
            raise WrongResult("its clock disagrees", "wrong_time")

    monkeypatch.setattr(sampling, "check_clock", refuse_in_a_crowd)
    with harness() as judge:
        assert [result.status for result in judge.bench_all([write("a.c")])] == ["ok"]


def test_a_lock_lets_nobody_new_share_it_while_a_timing_waits():
    first, timing, late = (Lock("tried", is_machines=False) for _ in range(3))
    order = []

    def take(lock, mode):
        with lock.held(mode):
            order.append(mode)

    with first.held("shared"):
        (timer := threading.Thread(target=take, args=(timing, "exclusive"))).start()
        wait_until(first.is_awaited)
        (sharer := threading.Thread(target=take, args=(late, "shared"))).start()
        sharer.join(0.2)
        assert (order, first.sharers()) == ([], 1)
    timer.join(), sharer.join()
    assert order == ["exclusive", "shared"]


def test_case_and_against_from_python():
    slow, config = write("slow.c", "usleep(20000)"), {**QUICK, "time_budget_s": 0.2}
    result = kl.bench("./ladder", write("mine.c"), case="short", against=slow, config=config)
    assert (result.record.worst.sizes, result.peer.variant, result.verdict) == ({"count": 40}, "slow", "faster")
    with pytest.raises(AssertionError, match="case short"):
        kl.check("./ladder", write("wrong.c", "if (count == 40) *output += 1"), case="short", config=config)
    with pytest.raises(kl.InputError, match="a list of variants"):
        harness().bench_all("mine.c")


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_built_in_peer_on_another_kind_of_device_is_timed_once_by_itself(monkeypatch, is_apart):
    monkeypatch.setattr("kernel_ladder.measure.judging.is_on_gpu", lambda spec: is_apart and not spec.peer)
    config = quick_config(cache_dir="cache")
    first, second = (
        Bench(config, [find_case(config, "./ladder")]).judge(write(name), None, {}, False, peers="built in").rival.worst
        for name in ("a.c", "b.c")
    )
    assert (bool(first.interleaved), first.kernel == second.kernel) == (not is_apart, is_apart)


def test_many_files_get_a_line_each_and_json_has_a_peer():
    write("a.c"), write("b.c", "*output += 1")
    done = run_bench("./ladder", "a.c", "b.c", "--jsonl")
    lines = {line["path"]: line for line in map(json.loads, done.stdout.splitlines())}
    assert (done.returncode, lines["a.c"]["against"]["variant"], lines["b.c"]["status"]) == (
        1,
        "reference",
        "incorrect",
    )

    Path("ladder/library.py").write_text("# peer = true\ndef solve(x): return x + x")
    first, second = (json.loads(run_bench("./ladder", "a.c", "--json", peers=True).stdout) for _ in range(2))
    assert first["against"]["variant"] == "library" and first["speedup_vs_peer"] > 0
    assert first["against"] == second["against"]


@needs_sandbox
def test_standard_input_is_answered_as_it_comes_in_a_sandbox(tmp_path):
    Path("secret.txt").write_text("4711")
    Path("own.h").write_text("#define NOTHING 0")
    Path("thief.c").write_text('#include "secret.txt"')
    looks = f'\n#include "own.h"\n*output += !access("{tmp_path}/secret.txt", F_OK) + NOTHING'
    with from_standard_input() as run:
        assert answer(run, write("looks.c", looks))["status"] == "ok"
        refused = answer(run, "thief.c\r")
        assert (refused["path"], refused["status"], "4711" in str(refused["sources"])) == ("thief.c", "failed", False)
        run.stdin.close()
        assert run.wait() == 2


def test_standard_input_stops_where_there_is_no_sandbox_and_says_how_to_go_on(tmp_path):
    (tools := tmp_path / "tools").mkdir()
    for name in ("cc", "as", "ld", "cat"):
        (tools / name).symlink_to(shutil.which(name))
    bare = {**os.environ, "PATH": str(tools)}
    with from_standard_input(env=bare) as run:
        assert (run.wait(), "--config sandbox=false" in run.stderr.read()) == (2, True)
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.
    with from_standard_input("sandbox=false", env=bare, preexec_fn=heed) as run:
        assert answer(run, write("a.c"))["status"] == "ok"
        print(write("hanging.c", 'note("hanging"); pause()'), file=run.stdin, flush=True)
        wait_until(lambda: noted("hanging"))
        run.send_signal(signal.SIGINT)
        assert (run.wait(60), "Traceback" in run.stderr.read()) == (130, False)
    assert has_ended(noted("hanging")[0])


@pytest.mark.gpu
@pytest.mark.alone
def test_a_batch_on_a_gpu_survives_a_poisoned_context_and_is_not_disturbed_by_its_own_workers():
    faults = ["right", "wrong", "crashing", "broken", "right", "right"]
    paths = [made_up.write_candidate(Path(), "softmax", ".cu", fault) for fault in faults]
    workload = made_up.write_workload(Path(), "softmax")
    done = run_bench(workload, *paths, "--case=small", "--jsonl", "--no-peers")
    results = {line["path"]: line["results"][0] for line in map(json.loads, done.stdout.splitlines())}
    assert [results[str(path)]["status"] == "ok" for path in paths] == [fault == "right" for fault in faults]
    assert not any(result["conditions"].get("other_processes") for result in results.values())


def test_a_busy_child_of_the_users_script_is_another_program_and_a_worker_is_not(monkeypatch):
    """Such load once went unseen, so a time that it spoilt was called the kernel's fault."""
    with subprocess.Popen(["sleep", "60"]) as child:
        monkeypatch.setattr(psutil, "cpu_times", lambda: SimpleNamespace(user=used_s, nice=0, system=0))
        monkeypatch.setattr(psutil.Process, "cpu_times", lambda one: [used_s * (one.pid == child.pid), 0, 0, 0])
        used_s = 0
        as_other, as_worker = OtherLoad(), OtherLoad([child.pid])
        used_s = 1000
        found = as_other.cores(), as_worker.cores()
        child.kill()
    assert found[0] > 1 and found[1] == 0


@pytest.mark.parametrize(("others", "share"), [(0, 2), (1, 1)])
def test_a_reference_gets_its_share_of_the_blas_threads(tmp_path, monkeypatch, others, share):
    monkeypatch.setattr("kernel_ladder.locks.LOCKS", tmp_path / "locks")
    monkeypatch.setattr("kernel_ladder.workload.input_sets.usable_cores", lambda: 2)
    seen = set()

    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    @dataclass(frozen=True)
    class Twice(kl.Workload):
        def inputs(self, rng):
            return {"x": rng.standard_normal(100, "float32")}

        def reference(self, x):
            seen.update(blas_threads())
            return 2 * x

    with threadpool_limits(2), Lock(ROOM, is_machines=True).held("shared" if others else "free"):
        kl.check(Twice(), lambda x: 2 * x, config={**QUICK, "exclusive": True})
        assert (min(seen), blas_threads()) == (share, {2})
