"""Runs that are killed, that meet a bad disk, or whose files change under them."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from pipeline.folders import (
    BROKEN,
    KERNEL,
    LADDER,
    RIGHT,
    SNAKEMAKE,
    WORKLOAD,
    WRONG,
    WRONG_IF_TALL,
    add_variant,
    results,
    snakemake,
    statuses,
    summary_rows,
)

from kernel_ladder.files import write_text
from kernel_ladder.locks import CORES, Lock

MINE = ["results/twice/mine.json", "--configfile", "test.yaml"]
CONFIGS = [[], ["cases=small"], ["cases=tall"], ["seed=1"], ["parameters={twice: {tall: {count: 150}}}"]]


def start(folder, *arguments, env=None):
    options = {"cwd": folder, "env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*SNAKEMAKE, *arguments], start_new_session=True, **options)


@pytest.mark.parametrize("stop", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.opt_in)])
def test_a_run_waits_for_the_machine_and_goes_on_after_it_is_stopped(tmp_path, stop):
    """The two have different temporary folders, as two users may."""
    add_variant(tmp_path, "mine")
    arguments, temporary = [*MINE, "--config", "exclusive=true"], tmp_path / "tmp"
    temporary.mkdir()
    environment = {**os.environ, "TMPDIR": str(temporary)}
    with Lock(CORES, is_machines=True).held("exclusive"), start(tmp_path, *arguments, env=environment) as run:
        assert any(line.startswith("Waiting: another kernel-ladder run is timing") for line in run.stderr)
        jobs = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, stop)
        run.stderr.read()
    psutil.wait_procs(jobs, timeout=5)
    assert not [job for job in jobs if job.is_running() and job.status() != psutil.STATUS_ZOMBIE]
    assert not (tmp_path / "results/twice/mine.json").exists()

    done = snakemake(tmp_path, *arguments, env=environment)
    assert done.returncode == 0, done.stderr
    assert statuses(tmp_path, "mine") == {"small": "ok", "tall": "ok"}
    assert [path.name for path in temporary.iterdir() if path.is_dir()] == []


def test_a_damaged_build_or_reference_heals(tmp_path):
    add_variant(tmp_path, "mine")
    assert snakemake(tmp_path, *MINE).returncode == 0
    before, cached = results(tmp_path, "mine"), list((tmp_path / "results/.cache").rglob("*.*"))
    assert any(path.suffix == ".so" for path in cached)
    for path in filter(os.path.isfile, cached):
        os.truncate(path, path.stat().st_size // 2)
    done = snakemake(tmp_path, "--force", *MINE)
    assert statuses(tmp_path, "mine") == {"small": "ok", "tall": "ok"}, done.stderr
    assert results(tmp_path, "mine") != before


def test_a_due_build_hides_no_later_job(tmp_path):
    """As in a folder of the first release, whose marks of builds were kept."""
    add_variant(tmp_path, "mine")
    mark = tmp_path / "results/.state/builds/twice/mine.done"
    mark.parent.mkdir(parents=True)
    mark.touch()
    forced = ["--forcerun", mark.relative_to(tmp_path), "--configfile", "test.yaml"]
    planned = snakemake(tmp_path, "twice", "--dry-run", *forced, "--config", "variants=mine")
    assert "rule benchmark:" in planned.stdout, planned.stderr


@pytest.mark.parametrize(
    ("folder", "options", "cause"),
    [
        ("results", "size=24k", "No space left on device"),
        ("results/.cache", "ro", "Read-only file system"),
        pytest.param(".snakemake", "size=4k", "No space left on device", marks=pytest.mark.opt_in),
        pytest.param("results", "ro", "Read-only file system", marks=pytest.mark.opt_in),
        pytest.param(".snakemake", "ro", "Read-only file system", marks=pytest.mark.opt_in),
    ],
)
def test_a_bad_disk_gets_one_line_and_no_variant_is_blamed(tmp_path, folder, options, cause):
    add_variant(tmp_path, "mine")
    (tmp_path / folder).mkdir(parents=True)
    # The mount is seen by this command alone, and ends with it.
    mounted = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} tmpfs {folder} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], cwd=tmp_path).returncode:
        pytest.skip("needs a mount namespace")
    done = snakemake(tmp_path, *MINE, under=mounted)
    assert done.returncode == 1
    [line] = [line for line in done.stderr.splitlines() if " jobs" not in line and "mine: ok" not in line]
    assert line.startswith("kernel-ladder: ")
    assert cause in line
    assert not (tmp_path / "results/twice/mine.json").exists()


# Each is a place from which a variant's answer takes a factor, which is right at 1.
FACTORS = {
    "header on CPATH": ("include/factor.h", "#define FACTOR {}\n"),
    "second source": (f"{LADDER}/mine/second.c", "float second(void) {{ return {}; }}\n"),
    "module on PYTHONPATH": ("library/late.py", "FACTOR = {}\n"),
    "file that the reference loads": (f"{LADDER}/factor.txt", "{}"),
}
READING_KERNEL = "#include <factor.h>\nfloat second(void);\n" + KERNEL.replace("= TERM", "= FACTOR * second() * TERM")
READING_REFERENCE = """
        import os, pathlib, late

        stored = float(pathlib.Path(__file__).with_name("factor.txt").read_text())
        return 2 * x / (late.FACTOR * stored * int(os.environ["FACTOR"]))
"""
EDITS = [
    *({"term": header} for header in (RIGHT, RIGHT + "\n", WRONG, WRONG_IF_TALL, BROKEN)),
    *({place: 3} for place in (*FACTORS, "variable")),
]


def make_edit(folder, edit):
    """Every other place goes back to what is right. Returns the environment to run in."""
    write_text(folder / LADDER / "mine/term.h", edit.get("term", RIGHT))
    for place, (file, text) in FACTORS.items():
        write_text(folder / file, text.format(edit.get(place, 1)))
    paths = {
        "CPATH": folder / "include",
        "PYTHONPATH": f"{folder}/library:{os.environ.get('PYTHONPATH', '')}".strip(":"),
    }
    return {**os.environ, **paths, "FACTOR": str(edit.get("variable", 1)), "PYTHONDONTWRITEBYTECODE": "1"}


def add_reading_variant(folder):
    variant = add_variant(folder, "mine", toml='flags = ["second.c"]')
    (variant / "kernel.c").write_text(READING_KERNEL)
    (folder / LADDER / "workload.py").write_text(WORKLOAD.replace("\n        return 2 * x\n", READING_REFERENCE))


def fresh_statuses(edit, config):
    """What a run in an empty folder gives, for the cases that it selects."""
    is_tall, header = not any("150" in word for word in config), edit.get("term", WRONG)
    small = {WRONG: "incorrect", BROKEN: "failed"}.get(header, "ok")
    found = {"small": small, "tall": "incorrect" if header == WRONG_IF_TALL and is_tall else small}
    return found, [word.removeprefix("cases=") for word in config if "cases" in word] or list(found)


@pytest.mark.parametrize(
    ("seed", "rounds", "target"),
    [
        (0, 3, "results/twice/mine.json"),
        *(pytest.param(seed, 8, "results/twice/mine.json", marks=pytest.mark.opt_in) for seed in (1, 2)),
        *(pytest.param(seed, 8, "mine", marks=pytest.mark.opt_in) for seed in (3, 4)),
    ],
)
def test_any_history_ends_with_the_statuses_of_a_fresh_run(tmp_path, seed, rounds, target):
    """Each round has a run that an edit or a kill breaks into, perhaps some damage, and then a whole run."""
    choose = random.Random(seed)
    add_reading_variant(tmp_path)
    for number in range(rounds):
        planned, config = choose.choice([EDITS[0], choose.choice(EDITS)]), choose.choice(CONFIGS)
        arguments = [target, "--configfile", "test.yaml", "--config", "exclusive=false"]
        with start(tmp_path, *arguments, *config, env=make_edit(tmp_path, planned)) as run:
            run.stderr.readline()  # The plan is made by now.
            time.sleep(choose.uniform(0, 2))
            make_edit(tmp_path, choose.choice([planned, choose.choice(EDITS)]))
            if number % 2:
                time.sleep(choose.uniform(0, 2))
                with suppress(ProcessLookupError):
                    os.killpg(run.pid, signal.SIGKILL)
            run.stderr.read()
        damage = choose.choice(["results/twice", "results/.store", "results/.cache", "nothing", "nothing"])
        for path in (tmp_path / damage).rglob("*.json"):
            os.truncate(path, 100)
        if target == "mine" and choose.random() < 0.3:
            shutil.rmtree(tmp_path / ".snakemake")
        final = choose.choice([planned, choose.choice(EDITS), choose.choice(EDITS[5:])])
        config = choose.choice([config, choose.choice(CONFIGS)])
        done = snakemake(tmp_path, *arguments, *config, env=make_edit(tmp_path, final))
        expected, selected = fresh_statuses(final, config)
        found = statuses(tmp_path, "mine")
        assert found == {case: expected[case] for case in {*found, *selected}}, (number, final, done.stderr)
        if target == "mine":
            assert {row["case"]: row["status"] for row in summary_rows(tmp_path)} == found
            assert done.returncode == (set(found.values()) != {"ok"}), done.stderr


def test_every_kind_of_edit_makes_a_finished_run_due_and_undoing_it_does_not(tmp_path):
    add_reading_variant(tmp_path)
    done = snakemake(tmp_path, *MINE, env=make_edit(tmp_path, EDITS[0]))
    assert statuses(tmp_path, "mine") == {"small": "ok", "tall": "ok"}, done.stderr
    for edit in [*EDITS[5:], EDITS[0]]:
        planned = snakemake(tmp_path, "--dry-run", *MINE, env=make_edit(tmp_path, edit))
        assert ("rule benchmark:" in planned.stdout) == (edit != EDITS[0]), (edit, planned.stdout)


@pytest.mark.parametrize(("number", "status"), [("ENOLCK", 1), ("ENOSYS", 0)])
def test_a_file_system_without_locks_is_named(tmp_path, number, status):
    add_variant(tmp_path, "mine")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import errno, fcntl, os\n"
        "def flock(file, how, real=fcntl.flock):\n"
        "    if '/results/' in os.readlink(f'/proc/self/fd/{file if isinstance(file, int) else file.fileno()}'):\n"
        f"        raise OSError(errno.{number}, os.strerror(errno.{number}))\n"
        "    real(file, how)\n"
        "fcntl.flock = flock\n"
    )
    path = f"{tmp_path}/site:{os.environ.get('PYTHONPATH', '')}".strip(":")
    done = snakemake(tmp_path, *MINE, env={**os.environ, "PYTHONPATH": path})
    assert (done.returncode, "has no file locks" in done.stderr) == (status, bool(status)), done.stderr
