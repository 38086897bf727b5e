import csv
import re
from pathlib import Path

import pytest
from sample_records import GPU, ladder, profile, record, result, save_run, shape, sweep, untimed
from support import REPOSITORY, run_cli

from kernel_ladder.errors import InputError
from kernel_ladder.pipeline import jobs
from kernel_ladder.report.headline import generated_files
from kernel_ladder.report.publishing import build_site, check_run_name, publish_run, without_local_paths
from kernel_ladder.report.rows import PUBLISHED, REFERENCE_RUN
from kernel_ladder.report.runs import Run, load_run
from kernel_ladder.report.summary import summary_csv


@pytest.fixture(autouse=True)
def someone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOGNAME", "max")
    monkeypatch.setenv("HOME", "/home/max")


def texts(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def tables_and_records(folder):
    return {name for name in texts(folder) if not name.startswith("sources/")}


def test_no_local_path_is_published_and_no_word_is_changed(tmp_path):
    model = "/mnt/Secret Course/week 3/model.hdf5"
    reason = f'File "/opt/secret dir/host.py", line 3; {tmp_path}/mine/k.cu(3): max is 3 GB/s; cannot read {model}'
    code = "float max = a /b/c; // and/or https://a.org/b/c\n"
    private = record(
        "max",
        result(1.0, parameters={"model": model}),
        untimed("failed", reason, "layer"),
        config={"dataset": "../secret/digits.csv", "kernel_dirs": ["~/secret/mine"], "cache_dir": "results/.cache"},
        sources={"kernel.cu": f'#include "/home/max/secret/mine/a.h"\n#include "/home/max/b.h"\n{code}'},
        devices={GPU: {"kind": "gpu", "flags": "-O3 -I/srv/secret/include -I/home/max/secret/lib"}},
    )
    sweeps = [sweep("naive", {1: 1.0}, config={"mirrors": ["https://me:secret@lab7/mnist/"]})]
    profiles = [profile("max", sanitizer={"memcheck": "at /tmp/secret/k.cu:3"})]
    publish_run(load_run(save_run(Path("results"), [private], sweeps, profiles)), "desk")

    names = {"summary.csv", "gemm/max.json", "sweeps/gemm/naive.json", "profiles/gemm/max.json", "sweeps/summary.csv"}
    assert tables_and_records(PUBLISHED / "desk") == names
    for text in texts(PUBLISHED / "desk").values():
        assert not re.findall(f"home|lab7|secret|week|{tmp_path.name}", text, re.IGNORECASE)
    (kept,) = load_run(PUBLISHED / "desk").records
    assert kept.results[0].compute == private.results[0].compute
    assert kept.results[1].reason == 'File "host.py", line 3; ./mine/k.cu(3): max is 3 GB/s; cannot read model.hdf5'
    assert kept.config == {"dataset": "digits.csv", "kernel_dirs": ["mine"], "cache_dir": "results/.cache"}
    assert kept.sources["kernel.cu"] == f'#include "mine/a.h"\n#include "~/b.h"\n{code}'
    assert kept.devices[GPU] == {"kind": "gpu", "flags": "-O3 -Iinclude -Ilib"}


def test_our_own_sources_are_published_as_they_are():
    files = [
        path for path in (REPOSITORY / "kernels").rglob("*") if path.suffix in (".c", ".cu", ".cuh", ".py", ".toml")
    ]
    sources = {path.relative_to(REPOSITORY).as_posix(): path.read_text() for path in files}
    assert without_local_paths(Run("", [record("all", 1.0, sources=sources)])).records[0].sources == sources


def test_a_run_is_published_a_part_at_a_time():
    mlp = record("fused", 1.0, workload="mlp")
    first = Run("", [*ladder(), mlp], sweeps=[sweep("naive", {1: 1.0})], profiles=[profile("naive")])
    publish_run(first, "desk")
    before = texts(PUBLISHED / "desk")
    later = Run(
        "", [record("hopper", 1.0), record("other", 9.0, workload="mlp")], shapes=[record("hopper", shape(1.0, 8))]
    )

    publish_run(later.only(["shapes"]), "desk", merges=True)
    with_shapes = texts(PUBLISHED / "desk")
    assert with_shapes.items() > before.items()
    assert tables_and_records(PUBLISHED / "desk") - set(before) == {"shapes/gemm/hopper.json", "shapes/summary.csv"}

    publish_run(later.only(["gemm", "cases"]), "desk", merges=True)
    run = load_run(PUBLISHED / "desk")
    assert [each.variant for each in run.records] == ["fused", "hopper"]
    assert (len(run.shapes), len(run.sweeps), len(run.profiles)) == (1, 1, 1)
    assert len(list((PUBLISHED / "desk/sources").iterdir())) == 3, "those of fused, hopper and naive"
    with pytest.raises(InputError, match="nothing of what was chosen"):
        publish_run(later.only(["sweeps"]), "desk", merges=True)
    with pytest.raises(InputError, match="gem"):
        later.only(["gem"])


def test_a_record_that_was_not_chosen_keeps_its_bytes():
    older = (REPOSITORY / "tests/formats/records/version_1.json").read_bytes()
    publish_run(Run("", ladder()), "desk")
    (PUBLISHED / "desk/gemm/older.json").write_bytes(older)
    publish_run(Run("", [record("fused", 1.0, workload="mlp")]), "desk", merges=True)
    assert (PUBLISHED / "desk/gemm/older.json").read_bytes() == older


def test_the_site_links_a_summary_of_each_part():
    parts = {"shapes": [record("hopper", shape(1.0, 8))], "sweeps": [sweep("naive", {1: 1.0, 2: 3.0})]}
    publish_run(Run("", ladder(), **parts), "desk")
    front = build_site()
    tables = re.findall(r'<a href="([^"]+\.csv)"', front.read_text())
    assert tables == ["desk/summary.csv", "desk/shapes/summary.csv", "desk/sweeps/summary.csv"]
    assert all((front.parent / table).read_text() == (PUBLISHED / table).read_text() for table in tables)
    swept = csv.DictReader((PUBLISHED / tables[-1]).read_text().splitlines())
    assert [(row["variant"], float(row["kernel_ms"])) for row in swept] == [("naive", 1.0), ("naive", 3.0)]


def test_a_profile_is_published_though_its_workload_was_not_timed_in_that_folder():
    run = Run("run", ladder(), profiles=[profile("naive", workload="conv")])
    assert [run.only(names).profiles for names in ([], ["profiles"], ["conv"], ["gemm"])] == [run.profiles] * 3 + [[]]


def test_publishing_again_keeps_the_earlier_run():
    publish_run(Run("", ladder()), "desk")
    before = texts(PUBLISHED / "desk")
    earlier = publish_run(Run("", ladder()[:1]), "desk")
    assert texts(earlier) == before
    assert tables_and_records(PUBLISHED / "desk") == {"gemm/cpu.json", "summary.csv"}


def test_a_refusal_leaves_the_published_run_alone():
    publish_run(Run("", ladder()), "desk")
    before = texts(Path("results"))
    with pytest.raises(InputError, match="rename a variant"):
        publish_run(Run("", [record("a/mine", 1.0), record("b/mine", 2.0)]), "desk")
    assert texts(Path("results")) == before


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", ".hidden", "two words", "a\n"])
def test_bad_names(name):
    with pytest.raises(InputError, match="cannot name a run"):
        check_run_name(name)


def test_the_command_publishes_the_current_records_and_builds_the_site():
    assert run_cli("publish", "desk").returncode == 2
    current = [record("naive", 2.0)]
    save_run(Path("results"), [*current, record("removed", 1.0)])
    jobs.summary({}, "", "results/summary.csv", "results/gemm/naive.json")
    publish_run(Run("", [record("naive", untimed("skipped", "no GPU"), device="")]), "laptop")

    done = run_cli("publish", "desk")
    assert done.returncode == 0, done.stderr
    assert "not part of the last run in results: gemm/removed.json" in done.stderr
    assert "changed since they were timed: gemm/naive" in done.stderr
    assert (PUBLISHED / "desk/summary.csv").read_text() == Path("results/summary.csv").read_text()
    front = Path("results/site/index.html").read_text()
    links = set(re.findall(r'<a href="([^"#]+)', front))
    assert links == {"desk/index.html", "desk/summary.csv", "laptop/index.html", "laptop/summary.csv"}
    assert all((Path("results/site") / link).is_file() for link in links)


def disagreements(run, root):
    def essence(path, text):
        # Another Matplotlib draws the same plot with other bytes.
        return re.findall(r"<text[^>]*>([^<]*)", text) if path.suffix == ".svg" else text

    return [
        path.name
        for path, text in generated_files(run, root).items()
        if essence(path, text) != essence(path, path.read_text(encoding="utf-8"))
    ]


def test_generated_figures_follow_the_records(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("before\n<!-- headline:start -->old<!-- headline:end -->\nafter\n")
    (tmp_path / "docs/performance.md").write_text((REPOSITORY / "docs/performance.md").read_text())
    for path, text in generated_files(Run("", ladder()), tmp_path).items():
        path.write_text(text)
    readme = (tmp_path / "README.md").read_text()
    assert re.fullmatch(r"before\n.*\nafter\n", readme, re.DOTALL)
    assert "| gemm | 0 | 0 | **2** | 0.224× | **0.100×** | square, fp16 |" in readme
    assert disagreements(Run("", ladder()), tmp_path) == []
    faster = Run("", [*ladder(), record("hopper", 1.5)])
    assert {"README.md", "performance.md"} <= set(disagreements(faster, tmp_path))

    shapes = [record("own", shape(1.0, 1), shape(8.0, 2)), record("torch", shape(4.0, 1), shape(2.0, 2), peer=True)]
    tables = generated_files(Run("", ladder(), shapes=shapes), tmp_path)[tmp_path / "docs/performance.md"]
    assert "| gemm, fp32 | 1 | 0 | **1** | 1.00× | **0.250×** | 2x64x64, fp32 |" in tables
    assert "| gemm square | fp32 | **0.500× loss** | shared_memory | 4.00 ms | torch | 2.00 ms |" in tables


def test_the_readme_and_docs_agree_with_the_published_records():
    stale = disagreements(load_run(REFERENCE_RUN), REPOSITORY)
    assert not stale, "run `python -m kernel_ladder.report.headline`"


def test_published_summaries_agree_with_their_records():
    folders = list((REPOSITORY / PUBLISHED).glob("*/"))
    assert REFERENCE_RUN in folders
    for folder in folders:
        for path, rows in load_run(folder).summaries.items():
            stored = csv.DictReader((folder / path).read_text(encoding="utf-8").splitlines())
            for old, new in zip(stored, csv.DictReader(summary_csv(rows).splitlines()), strict=True):
                assert old.items() <= new.items(), "a later release may only add columns"
