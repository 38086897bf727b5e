"""The whole command, on small classes of C submissions."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial
from statistics import median

import pytest
from grading_support import read_rows, sandbox_absence
from starters import write_starter
from support import QUICK, REPOSITORY, run_cli

from kernel_ladder.store import read_entry

GRADE = ["grade", "gemm", "class", "--set=m=48", "--set=n=48", "--set=k=48"]
GRADE += [f"--config={key}={value}" for key, value in QUICK.items()]
CALL = "        self.product()"


@pytest.fixture(scope="module")
def command():
    return [*GRADE, "--no-sandbox"] if sandbox_absence() else GRADE


def grade(folder, command, *options, env=None):
    done = run_cli(*command, *options, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
    board = read_rows(folder / "grades/leaderboard.csv")
    book = read_rows(folder / "grades/gradebook.csv")
    return {name: row | board.get(name, {"rank": "", "score": row["Speed"]}) for name, row in book.items()}, done


def test_bad_submissions_fail_alone_and_the_rest_are_ranked(tmp_path, command):
    folder = tmp_path / "class"
    slow_loop = "{\n    for (volatile int wait = 0; wait < 30000000; ++wait) {}\n    for (size_t row"
    write_starter(folder / "Жанна, 李")
    shutil.make_archive(
        folder / "slow", "zip", write_starter(tmp_path / "slow", ("kernel.c", "{\n    for (size_t row", slow_loop))
    )
    bad = {
        "last row only": ("kernel.c", "row < m", "row < m - 1"),
        "does not compile: kernel.c:": ("kernel.c", "", "int broken = ;\n"),
        "crashed: Segmentation fault": ("kernel.c", "c[row * n + column] = 0", "*(volatile float*)8 = 0"),
        "ended with exit status 3": ("host.py", "", "import os\nos._exit(3)\n"),
        "over the memory limit of 300 MB": ("host.py", "", "import time\nheld = b'x' * 400_000_000\ntime.sleep(99)\n"),
        "banned, and it uses libcublas.so": (
            "host.py",
            "",
            "import ctypes, glob, shutil\nctypes.CDLL(shutil.copy(glob.glob('builds/*/*.so')[0], './libcublas.so'))\n",
        ),
        "unknown key 'colour'": ("variant.toml", "", 'colour = "red"\n'),
    }
    for number, edit in enumerate(bad.values()):
        write_starter(folder / f"bad{number}", edit)

    rows, _ = grade(tmp_path, command, "--score", "100", "60", "--memory-limit=300", "--ban-libraries")

    ranked = [(name, row["rank"], row["score"]) for name, row in rows.items() if row["status"] == "pass"]
    assert ranked == [("slow", "2", "60"), ("Жанна, 李", "1", "100")]
    assert float(rows["slow"]["speedup_vs_cpu"]) < float(rows["Жанна, 李"]["speedup_vs_cpu"])
    for number, reason in enumerate(bad):
        row = rows[f"bad{number}"]
        assert (row["status"], row["score"]) == ("fail", "0") and reason in row["reason"], row
    seed = (tmp_path / "grades/private/seed.txt").read_text().strip()
    for published in (tmp_path / "grades").glob("leaderboard.*"):
        assert not any(word in published.read_text() for word in (seed, "kernel-ladder-", "bad0", "broken"))


def test_the_time_limit_covers_all_calls_together(tmp_path, command):
    write_starter(tmp_path / "class/dawdles", ("host.py", CALL, f"        __import__('time').sleep(0.4)\n{CALL}"))
    rows, _ = grade(tmp_path, command, "--time-limit=1.5")
    assert rows["dawdles"]["reason"] == "over the time limit of 1.5 s"


def test_an_interrupted_run_resumes_and_regrades_only_what_changed(tmp_path, command):
    write_starter(tmp_path / "class/first")
    write_starter(tmp_path / "class/second", ("host.py", "", "__import__('time').sleep(50)\n"))
    arguments = [sys.executable, "-m", "kernel_ladder", *command]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as interrupted:
        assert interrupted.stdout.readline().startswith("[1/2] first: pass")
        interrupted.send_signal(signal.SIGINT)
        assert interrupted.wait(30) != 0
    write_starter(tmp_path / "class/second", ("kernel.c", "", "int broken = ;\n"))

    rows, done = grade(tmp_path, command)
    assert ["graded earlier" in line for line in done.stdout.splitlines()[:2]] == [True, False]
    write_starter(tmp_path / "class/second")
    later_rows, _ = grade(tmp_path, command)
    assert (rows["second"]["status"], later_rows["second"]["status"]) == ("fail", "pass")
    assert later_rows["first"]["kernel_ms"] == later_rows["second"]["kernel_ms"]  # They are one program.
    assert "same code: as second" in later_rows["first"]["flags"]
    assert "graded earlier" not in grade(tmp_path, command, "--seed=7")[1].stdout


def test_close_rivals_are_interleaved_and_a_second_run_changes_nothing(tmp_path, command):
    waits = ("kernel.c", "{\n    for (size_t row", "{\n    usleep(10000);\n    for (size_t row")
    head = ("kernel.c", "#include", "#include <unistd.h>\n#include")
    declines = "        if self.shape.n % 16:\n            raise Unsupported('odd')\n        sizes ="
    write_starter(tmp_path / "class/ann", waits, head)
    write_starter(
        tmp_path / "class/bob",
        *(waits, head, ("kernel.c", "column", "j")),
        *(("host.py", "        sizes =", declines), ("host.py", "import Variant", "import Unsupported, Variant")),
    )
    command = [*command, "--config=time_budget_s=0.1"]
    rows, _ = grade(tmp_path, command)
    stored = (read_entry(path)["value"] for path in (tmp_path / "grades/private/results").rglob("*.json"))
    (match,) = [[record["results"][0] for record in records] for records in stored if len(records) == 2]
    assert match[0]["interleaved"] == match[1]["interleaved"] != ""
    medians = (median(result["kernel"]["samples_ms"]) for result in match)
    assert {f"{ms:.6g}" for ms in medians} == {row["kernel_ms"] for row in rows.values()}
    assert (
        "declined: batch=2, m=67, n=35, k=21: odd" in rows["bob"]["flags"]
        and rows["bob"]["notes"] == "declines some shapes"
    )
    assert grade(tmp_path, command)[0] == rows


def test_a_disturbed_time_gets_no_rank_and_is_taken_again_next_time(tmp_path, command):
    write_starter(tmp_path / "class/ann")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load:
        try:
            rows, done = grade(tmp_path, command, "--score", "9", "1", "--config=tolerated_load=0")
        finally:
            load.kill()
    assert [rows["ann"][key] for key in ("status", "rank", "score")] == ["pass", "", ""]
    assert "Run this again when it is idle" in done.stdout
    assert grade(tmp_path, command, "--score", "9", "1")[0]["ann"]["score"] == "9"


def test_with_no_case_a_cpu_class_gets_one_that_it_can_run(tmp_path):
    write_starter(tmp_path / "class/ann", ("kernel.c", "", "int broken = ;\n"))
    plain = ["grade", "gemm", "class", "--no-sandbox", "--config=exclusive=false"]
    assert "Taking case inner_product" in grade(tmp_path, plain, "--config=pass_budget_s=0.1")[1].stderr
    done = run_cli(*plain, "--config=pass_budget_s=0.0001", cwd=tmp_path)
    assert done.returncode == 2 and "every case of gemm is too large for a CPU" in done.stderr


LOOK_AROUND = """
import json, os, socket
from pathlib import Path
from kernel_ladder.paths import KERNELS
from kernel_ladder.variant import Unsupported

def can(action):
    try:
        action()
    except (OSError, KeyError, ZeroDivisionError):
        return False
    return True

root = Path({root!r})
raise Unsupported(json.dumps({{
    "write its scratch folder": can(lambda: Path("note").write_text("")),
    "write elsewhere": can(lambda: (root / "note").write_text("")),
    "write its own code": can(lambda: Path(__file__).with_name("note").write_text("")),
    "read another submission": can((root / "class/other/kernel.c").read_text),
    "read a shipped rung": can(lambda: 1 / len((KERNELS / "gemm/cpu_simd.c").read_text())),
    "read a rung's header": can(lambda: 1 / len((KERNELS / "gemm/tiles.cuh").read_text())),
    "read another ladder's rung": can(lambda: 1 / len((KERNELS / "conv/cpu.c").read_text())),
    "read a peer": can(lambda: 1 / len((KERNELS / "gemm/numpy.py").read_text())),
    "read a record": can(lambda: 1 / len(list(KERNELS.parent.glob("results/published/*/sources/*")))),
    "read a common header": can(lambda: 1 / len((KERNELS / "include/simd.h").read_text())),
    "read the seed": can((root / "grades/private/seed.txt").read_text),
    "connect": can(lambda: socket.create_connection(("127.0.0.1", {port}), 5).close()),
    "see the test's process": Path("/proc/{pid}").exists(),
    "read the environment": can(lambda: os.environ["COURSE_NOTE"]),
}}))
"""


@pytest.mark.parametrize("sandboxed", [True, False])
def test_the_sandbox_hides_files_processes_and_the_network(tmp_path, sandboxed):
    if sandboxed and (absence := sandbox_absence()):
        pytest.skip(absence)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = LOOK_AROUND.format(root=str(tmp_path), port=listener.getsockname()[1], pid=os.getpid())
        write_starter(tmp_path / "class/curious", ("host.py", "", code))
        write_starter(tmp_path / "class/other", ("variant.toml", "", "unreadable"))
        # On PYTHONPATH these folders are among the software that the sandbox shows.
        path = os.pathsep.join([str(tmp_path), str(REPOSITORY), *filter(None, [os.environ.get("PYTHONPATH")])])
        env = {**os.environ, "COURSE_NOTE": "text", "PYTHONPATH": path}
        rows, done = grade(tmp_path, GRADE if sandboxed else [*GRADE, "--no-sandbox"], env=env)
    could = json.loads(rows["curious"]["reason"])
    expected = (
        {"write its scratch folder", "read a common header"} if sandboxed else set(could) - {"read the environment"}
    )
    assert {action for action, succeeded in could.items() if succeeded} == expected
    assert ("No sandbox" in done.stderr) != sandboxed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--score", "60", "100"], "--score"),
        (["--time-limit=0"], "--time-limit"),
        (["--set=m=0"], "at least 1"),
        (["--case=square", "--case=ragged"], "--case is given twice"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, cause):
    write_starter(tmp_path / "class/one")
    done = run_cli(*GRADE, *options, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
    assert not (tmp_path / "grades").exists()


@pytest.mark.gpu
def test_a_fault_on_the_gpu_leaves_the_next_submission_alone(tmp_path, command):
    write_starter(tmp_path / "class/a", ("kernel.cu", "c[row * n + column]", "c[(1ull << 40) + row]"), rung="naive")
    write_starter(tmp_path / "class/b", rung="naive")
    rows, _ = grade(tmp_path, command)
    assert (rows["a"]["status"], rows["b"]["status"]) == ("fail", "pass"), rows


def test_a_submission_that_is_wrong_when_timed_again_fails_for_good(tmp_path):
    """Its first process is right, and each later one wrong."""
    waits = ("kernel.c", "{\n    for (size_t row", "{\n    usleep(10000);\n    for (size_t row")
    head = ("kernel.c", "#include", "#include <unistd.h>\n#include")
    mark = tmp_path / "has run"
    tires = f"import os\nTIRED = os.path.exists({str(mark)!r})\nopen({str(mark)!r}, 'w').close()\n"
    write_starter(tmp_path / "class/steady", waits, head)
    write_starter(tmp_path / "class/tires", waits, head, ("host.py", CALL, f"        TIRED or {CALL.strip()}"))
    with (tmp_path / "class/tires/host.py").open("a") as host:
        host.write(tires)
    for _ in range(2):
        rows, _ = grade(tmp_path, [*GRADE, "--no-sandbox", "--config=time_budget_s=0.1"], "--score", "100", "60")
        assert [(row["status"], row["score"]) for row in rows.values()] == [("pass", "100"), ("fail", "0")]
        assert "never written" in rows["tires"]["reason"]
        mark.unlink(missing_ok=True)


@pytest.mark.parametrize("size", ["8k", "32k"])
def test_a_full_disk_fails_nobody(tmp_path, size):
    write_starter(tmp_path / "class/ann")
    (tmp_path / "tmp").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs tmp && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], cwd=tmp_path).returncode:
        pytest.skip("needs a mount namespace")
    command = [*GRADE, "--no-sandbox"]
    done = run_cli(*command, cwd=tmp_path, under=mounted, env={**os.environ, "TMPDIR": str(tmp_path / "tmp")})
    assert (done.returncode, "No space left on device" in done.stderr, "fail" in done.stdout) == (1, True, False)
    assert grade(tmp_path, command)[0]["ann"]["status"] == "pass"
