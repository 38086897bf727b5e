"""Batches on stand-ins for two cards, whose memory is the host's."""

import json

import pytest
from one_file import write_workload
from stand_in_driver import Card, plug_in, plug_in_everywhere, plug_in_nvml
from support import run_bench

from kernel_ladder.backends.cuda.cards import chosen_gpus
from kernel_ladder.errors import InputError

# Each call adds the worker's id to its card's log.
ON_A_CARD = """# backend = "cupy"
import ctypes, os
import numpy as np
from kernel_ladder.variant import Variant

def view(buffer):
    return np.ctypeslib.as_array((ctypes.c_float * buffer.size).from_address(buffer.address))

class Host(Variant):
    def setup(self):
        self.x, self.y = self.input("x"), self.output()

    def compute(self):
        with open(os.path.join("FOLDER", os.environ["CUDA_VISIBLE_DEVICES"]), "a") as log:
            print(os.getpid(), file=log)
        view(self.y)[:] = FACTOR * view(self.x)
        self.device._instruments._empty()
"""


@pytest.fixture
def bench(tmp_path):
    pytest.importorskip("cuda.bindings.driver")
    (cards := tmp_path / "cards").mkdir()
    environment, ladder = plug_in_everywhere(cards, 2), write_workload(tmp_path / "ladder")
    for name, factor in zip("abcdw", (2, 2, 2, 2, 3), strict=True):
        (tmp_path / f"{name}.py").write_text(ON_A_CARD.replace("FOLDER", str(cards)).replace("FACTOR", str(factor)))

    def run(*arguments):
        """The results by file, and each card's log."""
        settings = ["--jsonl", "--no-peers", "--force", "--config=jobs=5", "--config=time_budget_s=5"]
        done = run_bench(ladder, *arguments, *settings, cwd=tmp_path, env=environment)
        records = {record["path"]: record for record in map(json.loads, done.stdout.splitlines())}
        assert records, done.stderr
        return records, {path.name: path.read_text().split() for path in cards.glob("[0-9]")}

    return run


def test_every_card_is_used_and_each_timing_has_its_card_to_itself(bench):
    records, logs = bench("a.py", "b.py", "c.py", "d.py", "w.py")
    assert {path: record["status"] for path, record in records.items()} == {
        **dict.fromkeys(["a.py", "b.py", "c.py", "d.py"], "ok"),
        "w.py": "incorrect",
    }
    assert set(logs) == {"0", "1"}
    timed = [(log, pid) for log in logs.values() for pid in set(log) if log.count(pid) > 15]
    assert len(timed) == 4
    for log, pid in timed:
        last = max(place for place, other in enumerate(log) if other == pid)
        assert set(log[last - 15 : last]) == {pid}
    # The workers that wait for their turn are no other programs.
    results = [record["results"][0] for record in records.values() if record["status"] == "ok"]
    assert [(one["conditions"]["other_processes"], one["disturbed"]) for one in results] == [(0, "")] * 4


def test_rivals_share_the_card_that_the_config_chooses(bench):
    records, logs = bench("a.py", "--against", "b.py", "--config=gpus=1")
    assert (records["a.py"]["verdict"], list(logs), len(set(logs["1"]))) == ("tie", ["1"], 2)


def test_a_clock_that_was_set_beside_other_work_is_put_right_before_the_samples(monkeypatch):
    driver = plug_in(monkeypatch, Card(cache_bytes=4096))
    from kernel_ladder.backends.cuda.clock import Instruments

    gaps_ms = iter([0.002, 0.001, 0.003])
    driver.cuEventElapsedTime = lambda start, stop: gap_ms
    gap_ms = next(gaps_ms)
    clock = Instruments(40, 4096, 0)
    for gap_ms in gaps_ms:  # noqa: B007
        clock.calibrate()
        assert clock.overhead_ms == pytest.approx(0.001)


@pytest.mark.parametrize(
    ("visible", "numbers", "names", "expected"),
    [
        (None, [], "AAA", ["0", "1", "2"]),
        (None, [], "AAB", ["0"]),
        (None, [2, 0], "AAB", ["2", "0"]),
        ("2,1", [0], "AAA", ["2"]),
        ("GPU-1,7,0", [], "AAA", ["GPU-1"]),
        ("", [], "AAA", []),
    ],
)
def test_the_choice_of_cards_is_among_the_visible_ones(monkeypatch, visible, numbers, names, expected):
    plug_in_nvml(monkeypatch, *(Card(name) for name in names))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    chosen = chosen_gpus(numbers)
    assert [gpu.visible for gpu in chosen] == expected
    assert [gpu.name for gpu in chosen] == [f"GPU-{word[-1]}-stand-in" for word in expected]


def test_a_card_that_is_not_there_is_bad_input(monkeypatch):
    plug_in_nvml(monkeypatch, Card())
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(InputError, match="numbered 0 to 0"):
        chosen_gpus([1])
