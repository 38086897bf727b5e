import csv
import re
from pathlib import Path

import pytest
from sample_records import GPU, ladder, profile, record, result, save_run, shape, sweep, untimed
from support import REPOSITORY, run_cli

from kernel_ladder.errors import InputError
from kernel_ladder.pipeline import jobs
from kernel_ladder.report import publishing
from kernel_ladder.report.anonymity import Anonymiser
from kernel_ladder.report.headline import generated_files
from kernel_ladder.report.runs import PUBLISHED, REFERENCE_RUN, Run, load_run
from kernel_ladder.report.site import build_site
from kernel_ladder.report.summary import summary_csv


@pytest.fixture(autouse=True)
def someone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOGNAME", "jdoe")
    monkeypatch.setattr("socket.gethostname", lambda: "lab7.example.edu")


def texts(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_no_name_or_path_is_published(tmp_path):
    model = "/mnt/Secret Course/week 3/model.hdf5"
    reason = f'File "/opt/secret dir/host.py", line 3; {tmp_path}/secret/k.cu(3): error on LAB7 for jdoe'
    reason += f"; cannot read {model}"
    private = record(
        "jdoe_fast",
        result(1.0, parameters={"model": model}),
        untimed("failed", reason, "layer"),
        config={"dataset": "../secret/digits.csv", "kernel_dirs": ["~/secret/mine"], "cache_dir": "results/.cache"},
        sources={"kernel.cu": '// By JDoe and ksmith\n#include "/home/ksmith/secret/a.h"\nx = a /b/c; /* root */\n'},
        devices={GPU: {"kind": "gpu", "flags": "-O3 -I/srv/secret/include", "note": "lab7.example.edu, 3 GB/s"}},
    )
    sweeps = [sweep("naive", {1: 1.0}, config={"mirrors": ["https://me:secret@lab7/mnist/"]})]
    profiles = [profile("jdoe_fast", sanitizer={"memcheck": "at /tmp/secret/k.cu:3"})]
    publishing.publish(load_run(save_run(Path("results"), [private], sweeps, profiles)), "desk")

    files = texts(PUBLISHED / "desk")
    names = {"summary.csv", "gemm/USER_fast.json", "sweeps/gemm/naive.json", "profiles/gemm/USER_fast.json"}
    assert set(files) == {*names, "sweeps/summary.csv"}
    for text in files.values():
        assert not re.findall(f"jdoe|ksmith|lab7|example|secret|week|{tmp_path.name}", text, re.IGNORECASE)
    (kept,) = load_run(PUBLISHED / "desk").records
    assert kept.results[0].compute == private.results[0].compute
    assert kept.results[1].reason == 'File "host.py", line 3; k.cu(3): error on HOST for USER; cannot read model.hdf5'
    assert kept.config == {"dataset": "digits.csv", "kernel_dirs": ["mine"], "cache_dir": "results/.cache"}
    assert kept.sources["kernel.cu"] == '// By USER and USER\n#include "a.h"\nx = a /b/c; /* root */\n'
    assert kept.devices[GPU] == {"kind": "gpu", "flags": "-O3 -Iinclude", "note": "HOST, 3 GB/s"}


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ("// from /scratch/proj42/jdoe/data.bin", "// from data.bin"),
        ("/* /mnt/My Course (old)/week 3/in.bin, twice */", "/* in.bin, twice */"),
        ("// see /srv/Jo's files/a.txt at 3 GB/s", "// see a.txt at 3 GB/s"),
        (
            '#define DATA "/data/lab 7/x.bin"\r\n#include </opt/secret/a.h>\r\n',
            '#define DATA "x.bin"\r\n#include <a.h>\r\n',
        ),
        (r"// C:\Users\Jane Roe\k.cu", "// k.cu"),
        ("x = a /b/c;  // n /2, and/or https://example.org/a/b\n#define Y a /b/c\n", None),
    ],
)
def test_paths_in_source(text, published):
    assert Anonymiser([]).clean({"k.cu": text}, "sources") == {"k.cu": published or text}


def test_our_own_sources_are_published_as_they_are():
    files = [
        path for path in (REPOSITORY / "kernels").rglob("*") if path.suffix in (".c", ".cu", ".cuh", ".py", ".toml")
    ]
    sources = {path.relative_to(REPOSITORY).as_posix(): path.read_text() for path in files}
    cleaned = Anonymiser([]).clean(sources, "sources")
    assert [name for name in sources if cleaned.get(name) != sources[name]] == []


def test_a_run_is_published_a_part_at_a_time():
    mlp = record("fused", 1.0, workload="mlp")
    first = Run("", [*ladder(), mlp], sweeps=[sweep("naive", {1: 1.0})], profiles=[profile("naive")])
    publishing.publish(first, "desk")
    before = texts(PUBLISHED / "desk")
    later = Run(
        "", [record("hopper", 1.0), record("other", 9.0, workload="mlp")], shapes=[record("hopper", shape(1.0, 8))]
    )

    publishing.publish(later.only(["shapes"]), "desk", merges=True)
    with_shapes = texts(PUBLISHED / "desk")
    assert with_shapes.items() > before.items()
    assert set(with_shapes) - set(before) == {"shapes/gemm/hopper.json", "shapes/summary.csv"}

    publishing.publish(later.only(["gemm", "cases"]), "desk", merges=True)
    run = load_run(PUBLISHED / "desk")
    assert [each.variant for each in run.records] == ["fused", "hopper"]
    assert (len(run.shapes), len(run.sweeps), len(run.profiles)) == (1, 1, 1)
    with pytest.raises(InputError, match="nothing of what was chosen"):
        publishing.publish(later.only(["sweeps"]), "desk", merges=True)
    with pytest.raises(InputError, match="gem"):
        later.only(["gem"])


def test_the_site_links_a_summary_of_each_part():
    parts = {"shapes": [record("hopper", shape(1.0, 8))], "sweeps": [sweep("naive", {1: 1.0, 2: 3.0})]}
    publishing.publish(Run("", ladder(), **parts), "desk")
    front = build_site()
    tables = re.findall(r'<a href="([^"]+\.csv)"', front.read_text())
    assert tables == ["desk/summary.csv", "desk/shapes/summary.csv", "desk/sweeps/summary.csv"]
    assert all((front.parent / table).read_text() == (PUBLISHED / table).read_text() for table in tables)
    swept = csv.DictReader((PUBLISHED / tables[-1]).read_text().splitlines())
    assert [(row["variant"], float(row["kernel_ms"])) for row in swept] == [("naive", 1.0), ("naive", 3.0)]


def test_a_profile_is_published_though_its_workload_was_not_timed_in_that_folder():
    run = Run("run", ladder(), profiles=[profile("naive", workload="conv")])
    assert [run.only(names).profiles for names in ([], ["profiles"], ["conv"], ["gemm"])] == [run.profiles] * 3 + [[]]


def test_a_machine_named_after_its_gpu_or_a_rung_spoils_nothing(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "h100")
    monkeypatch.setenv("LOGNAME", "naive")
    document = {"variant": "naive", "device": "NVIDIA H100", "devices": {"NVIDIA H100": {}}}
    assert Anonymiser([document]).clean(document) == document


def test_publishing_again_keeps_the_earlier_run():
    publishing.publish(Run("", ladder()), "desk")
    before = texts(PUBLISHED / "desk")
    earlier = publishing.publish(Run("", ladder()[:1]), "desk")
    assert texts(earlier) == before
    assert set(texts(PUBLISHED / "desk")) == {"gemm/cpu.json", "summary.csv"}


def test_a_refusal_leaves_the_published_run_alone():
    publishing.publish(Run("", ladder()), "desk")
    before = texts(Path("results"))
    with pytest.raises(InputError, match="rename a variant"):
        publishing.publish(Run("", [record("jdoe", 1.0), record("USER", 2.0)]), "desk")
    assert texts(Path("results")) == before


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", ".hidden", "two words", "a\n"])
def test_bad_names(name):
    with pytest.raises(InputError, match="cannot name a run"):
        publishing.check_name(name)


def test_the_command_publishes_the_current_records_and_builds_the_site():
    assert run_cli("publish", "desk").returncode == 2
    current = [record("naive", 2.0)]
    save_run(Path("results"), [*current, record("removed", 1.0)])
    jobs.summary({}, "", "results/summary.csv", "results/gemm/naive.json")
    publishing.publish(Run("", [record("naive", untimed("skipped", "no GPU"), device="")]), "laptop")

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
            # A run that an earlier release published has fewer columns, and no table of its sweeps.
            if folder == REFERENCE_RUN or path != "sweeps/summary.csv" or (folder / path).exists():
                stored = csv.DictReader((folder / path).read_text(encoding="utf-8").splitlines())
                for old, new in zip(stored, csv.DictReader(summary_csv(rows).splitlines()), strict=True):
                    assert old.items() <= new.items()
