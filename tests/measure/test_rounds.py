"""When rivals are timed again in new processes, and what then comes of it."""

import pytest
from sample_records import CPU, GPU, disturbed, record, result, untimed
from support import quick_config

from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.verdict import MOST_ROUNDS, verdict


@pytest.fixture
def run(monkeypatch):
    def run(*planned, device=CPU, first_decides=False):
        """Each round has a time or a result for each rival that is in it. All of them must be asked for."""
        left = list(planned)

        def one_round(engine, names, *_):
            made = [each if hasattr(each, "status") else result(each) for each in left.pop(0)]
            for each in made:
                each.interleaved = f"round {len(left)}"
            return [record(name, each, device=device) for name, each in zip(names, made, strict=True)]

        monkeypatch.setattr(Engine, "_round", one_round)
        names = "abc"[: len(planned[0])]
        records = Engine(quick_config())._in_rounds(names, None, 1 if first_decides else len(names), 1, None)
        assert not left
        return [Record.from_json(each.to_json(), "").worst for each in records]

    return run


@pytest.mark.parametrize(
    ("planned", "expected"),
    [
        ([(10, 10.2)], "tie"),
        ([(20, 10)], "slower"),
        ([(11, 10), (10, 10.1)], "tie"),
        ([(13.5, 10), (10, 10)], "tie"),
        ([(10, 13), (10, 13)], "faster"),
        ([(10.8, 10)] * 4, "slower"),
        ([(10.5, 10)] * MOST_ROUNDS, "slower"),
        ([(11, 10), (disturbed(11), 10)], "no evidence"),
    ],
)
def test_a_small_difference_must_show_in_every_process(run, planned, expected):
    assert verdict(*run(*planned)) == expected


def test_the_time_is_of_all_the_processes(run):
    own, _ = run((11, 10), (11.2, 10), (9, 10))
    assert (own.process_medians_ms, len(own.kernel.samples_ms), own.kernel.median_ms) == ([11, 11.2, 9], 21, 11)


def test_rivals_on_a_gpu_get_one_round(run):
    assert verdict(*run((10.5, 10), device=GPU)) == "slower"


def test_peers_are_not_set_against_each_other_and_a_skipped_one_is_left_out(run):
    assert verdict(*run((1, 11, 10), first_decides=True)[:2]) == "faster"
    own, skipped, peer = run((13, untimed("skipped", "no library"), 10), (13, 10), first_decides=True)
    assert (verdict(own, peer), skipped.status) == ("slower", "skipped")


def test_a_wrong_result_in_a_later_process_counts(run):
    assert [each.status for each in run((11, 10), (untimed("incorrect", "a race"), 10))] == ["incorrect", "ok"]
