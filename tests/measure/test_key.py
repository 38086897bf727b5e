"""A build, a reference and a verdict each depend on what was really read, with nothing declared."""

import os
import subprocess
import sys

import numpy as np
import pytest
from one_file import DOUBLE, write_workload
from support import QUICK

import kernel_ladder as kl
from kernel_ladder.reads import CHANGED, is_up_to_date, watching
from kernel_ladder.store import Store

CALLS_TWICE = """float twice(float);
void solve(const float* x, float* output, int count) { for (int i = 0; i < count; ++i) output[i] = twice(x[i]); }
"""
TIMES_K = "void solve(const float* x, float* output, int count) { while (count--) output[count] = K * x[count]; }\n"


@pytest.fixture
def status(tmp_path, monkeypatch):
    """Of a variant, in a cache that lasts as long as the test."""
    monkeypatch.setattr("kernel_ladder.workload.input_sets.WORTH_STORING_S", -1)

    def check(variant, code=DOUBLE):
        if not (tmp_path / "ladder").exists():
            write_workload(tmp_path / "ladder", code)
        try:
            kl.check(tmp_path / "ladder", tmp_path / variant, config={**QUICK, "cache_dir": str(tmp_path / "cache")})
        except AssertionError as error:
            return "incorrect" if ": incorrect: " in str(error) else str(error)
        return "ok"

    return check


@pytest.mark.parametrize(
    "flags", ['"-L.", "-lmine"', '"one.o"', '"one.c"', '"one.c", "two.c"', '"-isystem", "sys", "two.c", "three.c"']
)
def test_a_build_follows_what_only_its_flags_name(tmp_path, status, flags):
    (tmp_path / "sys").mkdir()
    (tmp_path / "mine.c").write_text(f"// flags = [{flags}]\n{CALLS_TWICE}")
    (tmp_path / "two.c").write_text("int nothing;")
    (tmp_path / "three.c").write_text("#include <k.h>\nfloat twice(float x) { return x * K; }")
    for factor, expected in ((2, "ok"), (3, "incorrect"), (2, "ok")):
        (tmp_path / "one.c").write_text(f"float twice(float x) {{ return x * {factor}; }}")
        (tmp_path / "sys/k.h").write_text(f"#define K {factor}")
        subprocess.run("cc -fPIC -c one.c && ar rcs libmine.a one.o", shell=True, cwd=tmp_path, check=True)
        assert status("mine.c") == expected


@pytest.mark.parametrize("how", ["file", "variable", "late import", "earlier import", "listing"])
def test_a_stored_reference_follows_what_it_read(tmp_path, status, monkeypatch, how):
    module = f"gain_by_{how.split()[0]}"
    gain = {
        "file": f"np.load({str(tmp_path / 'gain.npy')!r})",
        "variable": "int(os.environ['GAIN'])",
        "listing": f"len(os.listdir({str(tmp_path / 'many')!r}))",
    }.get(how, f"{module}.GAIN")
    imported = f"os, {module}" if "import" in how else "os"
    code = DOUBLE.replace("        return 2 * x", f"        import {imported}\n        return {gain} * x")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine.c").write_text(f"#define K 2\n{TIMES_K}")
    (tmp_path / "many").mkdir()
    for factor, expected in ((2, "ok"), (3, "incorrect")):
        np.save(tmp_path / "gain.npy", factor)
        monkeypatch.setenv("GAIN", str(factor))
        (tmp_path / f"{module}.py").write_text(f"GAIN = {factor}")
        for number in range(factor):
            (tmp_path / "many" / str(number)).touch()
        monkeypatch.delitem(sys.modules, module, raising=False)  # as in a new process
        if how == "earlier import":
            __import__(module)
        assert status("mine.c", code) == expected
        assert how == "earlier import" or list((tmp_path / "cache/references").rglob("*.arrays"))


def test_a_variant_can_import_the_users_own_kernels_package(tmp_path, status, monkeypatch):
    (tmp_path / "site/kernels").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/site:{os.environ.get('PYTHONPATH', '')}".strip(":"))
    (tmp_path / "mine.py").write_text(
        "import importlib.util\nimport kernels\nassert importlib.util.find_spec('kernels')\n"
        "def solve(x): return kernels.K * x\n"
    )
    for factor, expected in ((3, "incorrect"), (2, "ok")):
        (tmp_path / "site/kernels/__init__.py").write_text(f"K = {factor}")
        assert status("mine.py") == expected


def test_a_crash_depends_on_what_was_read_just_before_it(tmp_path, status):
    (tmp_path / "mine.py").write_text(
        "import os, pathlib\n"
        "def solve(x): return os.abort() if pathlib.Path(__file__).with_name('crash').read_text() else 2 * x\n"
    )
    (tmp_path / "crash").write_text("yes")
    assert "crashed" in status("mine.py")
    (tmp_path / "crash").write_text("")
    assert status("mine.py") == "ok"


def test_a_file_counts_as_it_was_when_it_was_read(tmp_path):
    file = tmp_path / "file"
    file.write_text("one")
    with watching() as once:
        file.read_text()
        file.write_text("two")
    with watching() as twice:
        file.read_text()
        file.write_text("one")
        file.read_text()
    assert is_up_to_date(once) and twice == {str(file): CHANGED}


def test_what_the_work_wrote_itself_or_only_copied_is_no_dependency(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "a password")
    with watching() as reads:
        (tmp_path / "own").write_text("one")
        (tmp_path / "own").read_text()
        assert dict(os.environ) and os.environ["SECRET"]
    entry = Store(tmp_path / "store").put("asked", reads)
    assert list(entry.reads) == ["$SECRET"] and "password" not in entry.path.read_text()
