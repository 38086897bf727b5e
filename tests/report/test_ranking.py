import shlex

import pytest
from sample_records import CPU, disturbed, ladder, record, result, save_run
from starters import write_starter
from support import run_bench

from kernel_ladder.config import load_config, split_assignments
from kernel_ladder.report import ranking
from kernel_ladder.workload.cases import find_case
from kernel_ladder.workload.ladders import find_ladder


@pytest.fixture
def shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ranking, "REFERENCE_RUN", save_run(tmp_path / "h100", ladder()))

    def show(*arguments, **changes):
        ranking.print_ranking(record("mine", *arguments, rung=1000, **changes), find_ladder(load_config(), "gemm"))
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line.strip()]

    return show


def test_local_results_place_it_between_rungs_and_against_the_peer_of_its_precision(tmp_path, shown):
    save_run(tmp_path / "results", [*ladder(), record("mine", 77.0, rung=1000)])
    lines = shown(4.0)
    names = [line.split()[0] for line in lines[3:-1]]
    assert names[:6] == ["cpu", "numpy", "naive", "mine", "streams", "shared_memory"] and names.count("mine") == 1
    assert lines[5].endswith("2.50× faster") and lines[7].endswith("a tie")
    assert lines[-1].startswith("Against torch,") and lines[-1].endswith("4.00× slower.")
    assert "PUBLISHED" not in "".join(lines)


def test_a_disturbed_time_is_no_evidence_and_an_older_one_says_so(tmp_path, shown):
    save_run(tmp_path / "results", [record("naive", disturbed(9.0)), record("torch", result(1.0, older_rule=True))])
    lines = shown(4.0)
    assert lines[3].endswith("9.00 ms † no evidence †")
    assert any("older rule" in line for line in lines)


def test_published_results_are_marked_and_give_no_peer_from_another_device(shown):
    lines = shown(500.0, device=CPU, precision="exact")
    assert "PUBLISHED h100 run, not this machine" in lines[0]
    assert not any(line.startswith("Against") for line in lines)
    assert lines[-1].startswith("kernel-ladder run gemm")


def test_with_no_results_of_the_same_job_it_gives_the_command_that_makes_them(shown):
    parameters = {"batch": 1, "m": 65, "n": 4096, "k": 3}
    lines = shown(result(1.0, parameters=parameters))
    assert len(lines) == 2
    config = load_config(split_assignments(shlex.split(lines[1])[4:]))
    assert (config["cases"], find_case(config, "gemm", "square").parameters) == (["square"], parameters)


def test_bench_of_a_folder_finds_a_case_within_its_budget_and_says_where_it_stands(tmp_path):
    write_starter(tmp_path / "mine")
    done = run_bench("gemm", "./mine", "--config=pass_budget_s=0.01", cwd=tmp_path)
    assert done.returncode == 0 and "Case square is over its time budget" in done.stderr
    assert "case inner_product" in done.stdout and "kernel-ladder run gemm --config cases=inner_product" in done.stdout
