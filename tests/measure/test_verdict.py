"""The one rule, and the sampling that feeds it."""

import json

import numpy as np
import pytest
from support import SMALL_GEMM, make_case, quick_config, run_bench, run_variant, write_gemm_variant

from kernel_ladder.measure import sampling
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.machine import disturbance
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.measure.verdict import places, verdict
from kernel_ladder.variant.finding import find_variant, read_variant

STEADY = 1 + np.linspace(-0.002, 0.002, 21)


def timed(ms, kind="gpu", samples=STEADY, **more):
    return Result("case", {}, device_kind=kind, kernel=Timing.of(ms * samples), **more)


@pytest.mark.parametrize(
    ("ms", "kind", "group", "expected"),
    [
        (1.02, "gpu", "", "tie"),
        (1.08, "gpu", "", "slower"),
        (0.9, "gpu", "", "faster"),
        (1.08, "cpu", "", "tie"),
        (1.05, "gpu", "a", "slower"),
        (1.05, "cpu", "a", "slower"),
        (1.01, "gpu", "a", "tie"),
    ],
)
def test_drift_is_allowed_for_and_interleaving_narrows_it(ms, kind, group, expected):
    assert verdict(timed(ms, kind, interleaved=group), timed(1, kind, interleaved=group)) == expected


def test_noise_that_neighbouring_samples_share_cancels_only_when_they_were_interleaved():
    wandering = np.linspace(1, 2, 21)
    for groups, expected in (("aa", "slower"), ("ab", "tie")):
        one, other = (timed(ms, samples=wandering, interleaved=g) for ms, g in zip((1.05, 1), groups, strict=True))
        assert verdict(one, other) == expected


@pytest.mark.parametrize(
    ("ms", "pace_ms", "changes", "expected"),
    [
        (1.3, 1.7, {}, "no evidence"),
        (0.75, 0.6, {}, "no evidence"),
        (1.05, 1.7, {}, "tie"),
        (2.2, 1.7, {}, "slower"),
        (1.3, 0.6, {}, "slower"),
        (0.75, 1.7, {}, "faster"),
        (1.3, None, {}, "slower"),
        (1.3, 1.7, {"device": "another"}, "slower"),
        (1.3, 1.7, {"interleaved": "a"}, "slower"),
    ],
)
def test_a_difference_that_the_cores_own_speed_explains_is_no_evidence(ms, pace_ms, changes, expected):
    other = Result("case", {}, kernel=Timing.of([1.0] * 15), conditions={"pace_ms": 1.0}, interleaved="a")
    one = Result("case", {}, kernel=Timing.of([ms] * 15), conditions={"pace_ms": pace_ms}, **changes)
    assert verdict(one, other) == expected


@pytest.mark.parametrize(("variant", "has_pace"), [("cpu", True), ("cpu_simd", False)])
def test_only_a_variant_with_one_thread_has_a_pace(variant, has_pace):
    config = quick_config(cpu_threads=2)
    result = run_variant(find_variant(config, "gemm", variant), [make_case("gemm", **SMALL_GEMM)], config).worst
    assert (result.status, result.conditions.get("pace_ms", 0) > 0) == ("ok", has_pace)


def test_a_disturbed_result_has_no_verdict_and_no_place():
    results = [timed(2), timed(1), timed(1.01), timed(0.1, disturbed="busy"), Result("case", {}, "failed")]
    assert places(results) == [3, 1, 1, None, None]
    assert verdict(results[0], results[3]) == "no evidence"


@pytest.mark.parametrize(
    ("conditions", "is_disturbed"),
    [
        ({"other_cpu_cores": 0.4, "throttled": ["power cap"]}, False),
        ({"other_cpu_cores": 5000}, True),
        ({"other_processes": 1}, True),
        ({"throttled": ["temperature"]}, True),
    ],
)
def test_what_disturbs(conditions, is_disturbed):
    assert bool(disturbance(conditions, "gpu", quick_config(tolerated_load=None))) == is_disturbed


@pytest.mark.parametrize(("loads", "stays"), [([9, 0], False), ([9, 9, 9], True)])
def test_a_disturbed_measurement_is_taken_again_a_few_times(tmp_path, monkeypatch, loads, stays):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for a lock of its own
    monkeypatch.setattr(sampling.OtherLoad, "cores", lambda self: loads.pop(0))
    config = quick_config(exclusive=True, tolerated_load=1)
    (result,) = run_variant(
        read_variant(write_gemm_variant(tmp_path / "mine")), [make_case("gemm", **SMALL_GEMM)], config
    ).results
    assert (result.status, bool(result.disturbed), loads) == ("ok", stays, [])


def test_rivals_take_turns_and_one_failure_spares_the_others(tmp_path):
    log = tmp_path / "calls"
    note = 'if (k == 16) {{ FILE* f = fopen("{}", "a"); fputc({!r}, f); fclose(f); }}'
    folders = [write_gemm_variant(tmp_path / name, note.format(log, name)) for name in "ab"]
    folders.append(write_gemm_variant(tmp_path / "c", "static int calls; if (k == 16 && ++calls > 2) abort()"))
    config = quick_config(time_budget_s=2, target_interval=0.9)
    a, b, c = Engine(config).measure([read_variant(folder) for folder in folders], [make_case("gemm", **SMALL_GEMM)])
    assert [record.status for record in (a, b, c)] == ["ok", "ok", "failed"]
    assert len(a.worst.kernel.samples_ms) == len(b.worst.kernel.samples_ms) >= 6
    assert log.read_text().count("ab") >= len(a.worst.kernel.samples_ms) // 2


def test_a_rival_on_the_cpu_is_paused_during_the_others_turns(tmp_path):
    pid, states = tmp_path / "pid", tmp_path / "states"
    tells = f'FILE* f = fopen("{pid}", "w"); fprintf(f, "/proc/%d/stat", getpid()); fclose(f)'
    looks = (
        f'char path[99], state; FILE* f = fopen("{pid}", "r"); fscanf(f, "%s", path); fclose(f); '
        'f = fopen(path, "r"); fscanf(f, "%*d %*s %c", &state); fclose(f); '
        f'f = fopen("{states}", "a"); fputc(state, f); fclose(f)'
    )
    specs = [read_variant(write_gemm_variant(tmp_path / name, code)) for name, code in (("a", tells), ("b", looks))]
    records = Engine(quick_config(time_budget_s=2, target_interval=0.9)).measure(
        specs, [make_case("gemm", **SMALL_GEMM)]
    )
    assert [record.status for record in records] == ["ok", "ok"]
    assert states.read_text().count("T") >= len(records[1].worst.kernel.samples_ms)


def test_against_compares_two_variants_of_any_name(tmp_path):
    write_gemm_variant(tmp_path / "old")
    write_gemm_variant(tmp_path / "new", "if (k == 16) usleep(30000)")
    settings = [f"--set={name}={size}" for name, size in SMALL_GEMM.items()]
    done = run_bench(
        "gemm", "./new", "--against", "./old", "--json", "--config=time_budget_s=0.3", *settings, cwd=tmp_path
    )
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], found["against"]["variant"]) == (0, "slower", "old")
