"""Once wrong, always wrong; what the machine caused is tried again; and a gate never passes on nothing."""

import json
import os
import subprocess
import sys

import pytest
from one_file import write_workload
from support import QUICK, gpu_absence, quick_config, run_cli

from kernel_ladder.errors import WrongResult
from kernel_ladder.measure.candidate import Policy
from kernel_ladder.measure.engine import Engine
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import find_case

# C's `access` is a read that no key can see, as a race's luck is.
MOODY = """#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
void solve(const float* x, float* output, int count) {
    if (access("MOOD", F_OK) == 0) { FAULT; }
    while (count--) output[count] = 2 * x[count];
}
"""
no_gpu = pytest.mark.skipif(not gpu_absence(), reason="there is a GPU")


@pytest.fixture
def measure(tmp_path):
    ladder = write_workload(tmp_path / "ladder")

    def result(name="mine.c", force=False, **changes):
        config = quick_config(cache_dir=str(tmp_path / "cache"), **changes)
        engine = Engine(config, Policy(results=tmp_path / "store", force=force))
        return engine.measure([find_variant(config, ladder, tmp_path / name)], [find_case(config, ladder)])[0].worst

    return result


def write_moody(folder, fault):
    (folder / "mine.c").write_text(MOODY.replace("MOOD", str(folder / "mood")).replace("FAULT", fault))
    (folder / "mood").touch()


@pytest.mark.parametrize(("fault", "cause"), [("return", "wrong_answer"), ("abort()", "crash")])
def test_a_wrong_result_outlives_a_lucky_pass_and_other_timing_keys_until_it_is_forced(tmp_path, measure, fault, cause):
    write_moody(tmp_path, fault)
    assert measure().cause == cause
    (tmp_path / "mood").unlink()
    assert measure().cause == measure(time_budget_s=0.001).cause == cause
    assert measure(force=True).status == measure().status == "ok"


def test_bench_remembers_a_wrong_result_and_says_so(tmp_path):
    write_moody(tmp_path, "return")
    settings = [f"--config={key}={value}" for key, value in {**QUICK, "cache_dir": tmp_path / "cache"}.items()]
    command = ["bench", write_workload(tmp_path / "ladder"), tmp_path / "mine.c", "--json", *settings]
    assert run_cli(*command).returncode == 1
    (tmp_path / "mood").unlink()
    again = run_cli(*command)
    assert again.returncode == 1 and "an earlier run of the same code" in json.loads(again.stdout)["reason"]
    assert run_cli(*command, "--force").returncode == 0


def test_a_hang_stands_until_the_time_limit_changes(tmp_path, measure):
    write_moody(tmp_path, "pause()")
    assert measure(time_limit_s=2).cause == "time_limit"
    (tmp_path / "mood").unlink()
    assert (measure(time_limit_s=2).cause, measure(time_limit_s=60).status) == ("time_limit", "ok")


def test_a_kill_by_the_system_is_tried_again(tmp_path, measure):
    write_moody(tmp_path, "raise(SIGKILL)")
    assert measure().cause == "killed"
    (tmp_path / "mood").unlink()
    assert measure().status == "ok"


def test_a_skip_for_lack_of_memory_is_tried_again(tmp_path, measure):
    (tmp_path / "mine.py").write_text(
        f"import os\ndef solve(x):\n"
        f"    if os.path.exists({str(tmp_path / 'mood')!r}): raise MemoryError\n    return 2 * x"
    )
    (tmp_path / "mood").touch()
    assert measure("mine.py").cause == "out_of_memory"
    (tmp_path / "mood").unlink()
    assert measure("mine.py").status == "ok"


def test_a_disturbed_time_is_taken_again_and_a_quiet_one_is_kept(tmp_path, measure, monkeypatch):
    write_moody(tmp_path, "")
    with monkeypatch.context() as busy:
        busy.setattr("kernel_ladder.measure.machine.OtherLoad.cores", lambda load: 1e6)
        assert measure().disturbed
    quiet = measure()
    assert not quiet.disturbed and measure().kernel == quiet.kernel


@pytest.mark.parametrize(("cores", "status"), [(0, "incorrect"), (1e6, "ok")])
def test_a_time_that_fails_a_sanity_check_on_a_busy_machine_is_no_fault(tmp_path, measure, monkeypatch, cores, status):
    def refuse(*_):
        raise WrongResult("its clock disagrees", "wrong_time")

    write_moody(tmp_path, "")
    monkeypatch.setattr("kernel_ladder.measure.sampling.check_clock", refuse)
    monkeypatch.setattr("kernel_ladder.measure.machine.OtherLoad.cores", lambda load: cores)
    result = measure()
    assert (result.status, bool(result.disturbed)) == (status, bool(cores))


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="the system does not count waits for a core")  # noqa: PTH110
def test_time_spent_waiting_for_a_core_is_not_a_hang(tmp_path, measure):
    """One call needs 1.2 s of a core that it shares with two other programs, and the limit is 2.5 s."""
    core = max(os.sched_getaffinity(0))
    (tmp_path / "mine.py").write_text(
        f"import os, time\nos.sched_setaffinity(0, [{core}])\nbegun = time.process_time()\n"
        "while time.process_time() < begun + 1.2: pass\ndef solve(x): return 2 * x"
    )
    spin = [sys.executable, "-c", f"import os\nos.sched_setaffinity(0, [{core}])\nwhile True: pass"]
    others = [subprocess.Popen(spin, start_new_session=True) for _ in range(2)]
    try:
        assert measure("mine.py", time_limit_s=2.5).status == "ok"
    finally:
        for other in others:
            other.kill()
            other.wait()


@no_gpu
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("mine.py", '# backend = "torch"\nimport triton\ndef solve(x): return triton and 2 * x'),
        ("mine.py", '# backend = "torch"\ndef solve(x): return 2 * x'),
        ("mine.py", '# backend = "jax"\ndef solve(x): return 2 * x'),
        ("mine.py", '# backend = "cupy"\ndef solve(x): return 2 * x'),
        ("mine.c", '// backend = "openacc"\n' + MOODY.replace("FAULT", "")),
    ],
    ids=["triton", "torch", "jax", "cupy", "openacc"],
)
def test_require_gpu_covers_every_back_end_for_one(tmp_path, measure, name, code):
    (tmp_path / name).write_text(code)
    result = measure(name, require_gpu=True)
    assert (result.status, result.reason.startswith("require_gpu is set")) == ("failed", True)
