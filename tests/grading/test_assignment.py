"""Setting an assignment, and grading by it."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from grading_support import as_ordinary_user, read_rows, sandbox_absence, settings, without_bubblewrap
from support import REPOSITORY, gpu_absence, needs_nvcc, quick_config, run_cli

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.grading.assignment import load_assignment
from kernel_ladder.grading.handout import write_handout
from kernel_ladder.grading.outputs import Outputs
from scripts import made_up_class

EXAMPLE = REPOSITORY / "examples/sparse_conv"
CUDA_DEVICES = [
    pytest.param("emulator", marks=[needs_nvcc, pytest.mark.skipif(not gpu_absence(), reason="a GPU would be used")]),
    pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.alone]),
]
# The machine's locks are on, as by default, so that another run may share the GPU. `cpu` gets no large case.
ON_GPU = ["--config=exclusive=true", "--config=pass_budget_s=1"]
SMALL = """
workload = "gemm"
public.small = { m = 48, n = 48, k = 48 }
hidden.secret_4391 = { m = 3, n = 4391, k = 5 }
marks = [
    { name = "Correct", kind = "correct", points = 40 },
    { name = "Clean", kind = "sanitizer", points = 10 },
    { name = "Rank", kind = "ranking", points = 30, case = "small" },
]
"""


@pytest.fixture(scope="module")
def options():
    return settings() + ["--no-sandbox"] * bool(sandbox_absence())


@pytest.fixture(scope="module")
def homework(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course") / "hw"
    assert run_cli("assign", "gemm", folder, "--backend=c").returncode == 0
    write_text(folder / "assignment.toml", SMALL)
    assert "Kept" in run_cli("assign", "gemm", folder).stdout
    return folder


@pytest.mark.parametrize("device", ["c", *CUDA_DEVICES])
def test_a_class_of_thirty_gets_the_marks_worked_out_for_it(tmp_path, options, device):
    backend = "c" if device == "c" else "cuda"
    made_up_class.write_class(tmp_path, backend)
    options = [*options, "--config=time_budget_s=0.03", *ON_GPU * (device == "gpu")]
    done = run_cli("grade", "hw", "class", *options, cwd=tmp_path, under=as_ordinary_user())
    assert done.returncode == 0, done.stderr
    assert not (differences := made_up_class.differences(tmp_path / "grades", backend)), "\n".join(differences)
    assert "n is 4391" in done.stdout  # The instructor alone is told.
    page = (tmp_path / "grades/students/slow.html").read_text(encoding="utf-8")
    timed = ["the next rung is", "No ceiling limits it", "Rank 11"]
    assert all(words in page for words in (["Not run: this machine has no GPU"] if device == "emulator" else timed))
    assert not any(name in page for name in ("slowest", "original", "Zoë"))
    assert "original" not in (tmp_path / "grades/students/copied.html").read_text(encoding="utf-8")
    assert "never written" not in (board := (tmp_path / "grades/leaderboard.html").read_text(encoding="utf-8"))
    assert not any(word in board for word in ("last-row", "same code", "broken"))
    assert f"Not ranked: {31 if device == 'emulator' else 19} of 31" in board
    assert "expected" in (tmp_path / "grades/students/syntax.html").read_text(encoding="utf-8")


def test_the_starter_holds_nothing_hidden_and_fails_until_it_is_filled_in(homework, tmp_path, options):
    own = shutil.copytree(homework / "starter", tmp_path / "own")
    assert not [path for path in own.rglob("*") if path.is_file() and b"4391" in path.read_bytes()]
    command = "grade public.toml . --one"
    steps = yaml.safe_load((own / ".github/workflows/check.yml").read_text())["jobs"]["check"]["steps"]
    assert command in (own / "README.md").read_text(encoding="utf-8") and command in steps[-1]["run"]
    blank = run_cli(*command.split(), *settings(), cwd=own, env=without_bubblewrap(tmp_path))
    assert blank.returncode == 1 and "never written" in blank.stdout, blank.stderr
    assert "It failed on a check shape" in blank.stdout
    (shown,) = [shlex.split(line) for line in blank.stdout.splitlines() if "kernel-ladder bench" in line]
    assert "never written" in run_cli(*shown[1:], *settings(), cwd=own).stdout
    write_text(own / "kernel.c", made_up_class.kernel("c"))
    filled = run_cli(*command.split(), *options, cwd=own)
    assert filled.returncode == 0 and "Total: 30 of 30" in filled.stdout, filled.stdout + filled.stderr


@pytest.mark.parametrize(
    ("first", "status", "finding"),
    [
        ("volatile float unused = b[k * n]", 1, "kernel.c, line 8"),
        ("volatile int most = 2147483647, unused = most + n", 0, "undefined behaviour: kernel.c, line 8"),
    ],
)
def test_the_sanitizers_mark_is_lost_for_what_the_answer_does_not_show(
    homework, tmp_path, options, first, status, finding
):
    write_text(tmp_path / "mine.c", made_up_class.kernel("c", first=first))
    done = run_cli("grade", homework, tmp_path / "mine.c", "--one", *options)
    assert done.returncode == status and "Clean: 0 of 10" in done.stdout and finding in done.stdout, done.stdout
    assert "4391" not in done.stdout


def test_a_users_workload_in_python_travels_without_its_solutions(tmp_path, options):
    workload = REPOSITORY / "examples/softmax/workload.py"
    assert run_cli("assign", workload, "hw", "--backend=numpy", cwd=tmp_path).returncode == 0
    assert [path.name for path in (tmp_path / "hw/starter/softmax").iterdir()] == ["workload.py"]
    manifest = tmp_path / "hw/assignment.toml"
    write_text(manifest, manifest.read_text(encoding="utf-8").replace("rows = 4096", "rows = 64"))
    write_text(tmp_path / "mine.py", "import scipy.special as s\ndef solve(x):\n    return s.softmax(x, axis=-1)\n")
    cache = f"--config=cache_dir={tmp_path / 'cache'}"
    done = run_cli("grade", "hw", "mine.py", "--one", "--gradescope=results.json", *options, cache, cwd=tmp_path)
    assert done.returncode == 0 and "Correct: hidden case 1: 30 of 30" in done.stdout, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert [(one["name"], one["order"]) for one in results["leaderboard"]] == [("Ranking (ms)", "asc")]
    assert not list(tmp_path.rglob("*.arrays"))


def test_a_declined_check_shape_fails_unless_the_assignment_allows_it(homework, tmp_path, options):
    own = shutil.copytree(homework, tmp_path / "hw")
    write_text(own / "starter/variant.toml", 'backend = "numpy"\nsource = "solve.py"\n')
    write_text(own / "starter/solve.py", "")
    declines = "    if self.shape.n % 16:\n        raise Unsupported('n is odd')\n"
    code = f"from kernel_ladder.variant import *\nclass Host(Variant):\n  def setup(self):\n{declines}"
    code += "    self.a, self.b, self.c = self.input('a'), self.input('b'), self.output()\n"
    write_text(tmp_path / "mine.py", code + "  def compute(self):\n    self.c.host[...] = self.a.host @ self.b.host\n")
    keys = 'workload = "gemm"\npublic.small = { m = 48, n = 48, k = 48 }\n'
    keys += 'marks = [{ name = "A", kind = "correct", points = 1 }]\n'
    for allowed, status in (("false", 1), ("true", 0)):
        write_text(own / "assignment.toml", f"{keys}allow_declines = {allowed}\n")
        done = run_cli("grade", own, tmp_path / "mine.py", "--one", *options)
        assert done.returncode == status and "n=35, k=21: n is odd" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("workload =", "time_limit = 5\nworkload =", "time_limit: no such key"),
        ("points = 40", "points = -1", r"marks\.1\.correct\.points"),
        ('case = "small"', 'case = "smal"', "did you mean 'small'"),
        ('case = "small"', 'case = "small", floor = "cpus"', "unknown gemm variant 'cpus'"),
        ('case = "small"', 'case = "small", last = 31', "must not be above"),
        ("secret_4391", "Small", "two cases are named"),
        ('"Clean"', '"Rank"', "two parts of the marks are named"),
        ("m = 3", "rows = 3", "unknown gemm parameter 'rows'"),
        ("workload = ", "workload =\u00a0", "invisible no-break space"),
    ],
)
def test_a_mistake_in_the_manifest_is_named(homework, old, new, cause):
    write_text(homework / "edited.toml", SMALL.replace(old, new))
    with pytest.raises(InputError, match=rf"edited\.toml: .*{cause}"):
        load_assignment(homework / "edited.toml", quick_config())


def test_without_a_sandbox_nothing_is_run(homework, tmp_path):
    write_text(tmp_path / "class/ann.c", made_up_class.kernel("c"))
    for arguments in (["class"], ["class/ann.c", "--one"]):
        done = run_cli("grade", homework, *arguments, cwd=tmp_path, env=without_bubblewrap(tmp_path))
        assert (done.returncode, done.stdout) == (2, "") and "--no-sandbox" in done.stderr
    assert not (tmp_path / "grades").exists()


def test_an_option_cannot_override_the_manifest(homework, tmp_path):
    done = run_cli("grade", homework, tmp_path, "--time-limit=5")
    assert done.returncode == 2 and "--time-limit is for grading a workload" in done.stderr


def test_the_worked_example_has_its_marks_and_a_starter_that_is_up_to_date(tmp_path):
    copy = Path(shutil.copytree(EXAMPLE, tmp_path / "copy"))
    assignment = load_assignment(copy / "assignment.toml", quick_config())
    correct, ranking, report = assignment.parts
    assert (correct.points, report.points) == (30, 40)
    assert (ranking.points, ranking.last, ranking.by, ranking.clock) == (30, 1, "rank", "total")
    write_handout(Outputs(copy), assignment)
    for path in (path for path in (copy / "starter").rglob("*") if path.is_file()):
        assert path.read_bytes() == (EXAMPLE / path.relative_to(copy)).read_bytes()


@pytest.mark.parametrize("device", CUDA_DEVICES)
def test_the_worked_example_marks_real_kernels(tmp_path, options, device):
    shutil.copytree(EXAMPLE, tmp_path / "hw")
    dense, sparse = (Path(__file__).with_name("sparse_conv_class").joinpath(name) for name in ("dense.cu", "sparse.cu"))
    write_text(tmp_path / "class/student-1/kernel.cu", sparse.read_text())
    write_text(tmp_path / "class/dense.cu", dense.read_text())
    write_text(tmp_path / "class/race.cu", sparse.read_text().replace("__syncthreads();  // before the next tile", ""))
    write_text(tmp_path / "hw/report.csv", "name,Report\nTeam 1,35\ndense,30\nrace,20\n")
    done = run_cli("grade", "hw", "class", *options, *ON_GPU * (device == "gpu"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rows = read_rows(tmp_path / "grades/gradebook.csv")
    marks = {name: (row["status"], row["Completeness"], row["Report"]) for name, row in rows.items()}
    team = dict.fromkeys(("student-1", "student-2"), ("pass", "30", "35"))
    assert marks == {"dense": ("pass", "30", "30"), "race": ("fail", "0", "20"), **team}, done.stdout
    assert "kernel.cu, line" in rows["race"]["reason"]
    places = {rows[name]["Performance"] for name in ("dense", "student-1")}
    assert places == {""} if device == "emulator" else "30" in places and places <= {"30", "1"}
