import os
import shutil
from dataclasses import replace

import pytest
from support import CACHE_DIR, make_case, quick_config, run_cli, run_variant

from kernel_ladder.backends import openacc
from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.errors import Unsupported
from kernel_ladder.paths import KERNELS
from kernel_ladder.variant.finding import read_variant

GEMM = read_variant(KERNELS / "gemm" / "openacc.c")


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    if openacc.offload_compiler() is None:
        pytest.skip("no OpenACC offload compiler is installed")
    folder = tmp_path_factory.mktemp("builds")
    done = run_cli("offload", folder / "made here", f"--config=cache_dir={CACHE_DIR}")
    assert done.returncode == 0, done.stderr
    return (folder / "made here").rename(folder / "used there")


def run_gemm(**changes):
    record = run_variant(GEMM, [make_case("gemm", "ragged", m=37, n=150, k=21)], quick_config(**changes))
    if record.status == "skipped":
        pytest.skip(record.worst.reason)
    assert record.status == "ok", record.worst.reason
    return record.results[0].device, record.devices[record.results[0].device]


def test_the_host_fallback_is_labelled_as_the_cpu(monkeypatch):
    monkeypatch.setenv("ACC_DEVICE_TYPE", "host")  # for a machine that has a GPU
    name, facts = run_gemm()
    assert (name, facts["kind"], facts["threads"]) == (cpu_name(), "cpu", 1)
    assert "host fallback" in facts["runtime"]
    assert "-fopenacc" in facts["flags"]


@pytest.mark.gpu
def test_a_moved_build_runs_on_the_gpu(moved):
    _, facts = run_gemm(openacc_builds=str(moved))
    assert facts["kind"] == "gpu"


def test_a_moved_build_needs_no_compiler_and_holds_gpu_code(moved, monkeypatch):
    monkeypatch.setattr(openacc, "offload_compiler", lambda: None)
    found = openacc.find_build(GEMM, quick_config(openacc_builds=str(moved)))
    assert all(path.parent == moved and path.is_file() for path in (found.library, *found.runtime))
    assert b"sm_75" in found.library.read_bytes()
    assert "-march=native" not in found.flags
    assert openacc.fingerprint("openacc", quick_config(openacc_builds=str(moved))) != openacc.fingerprint(
        "openacc", quick_config()
    )


def test_a_moved_build_of_other_source_or_defines_is_not_used(moved, tmp_path):
    edited = shutil.copyfile(GEMM.source, tmp_path / "openacc.c")
    with edited.open("a") as source:
        source.write("// changed\n")
    for spec in (read_variant(edited, "gemm"), replace(GEMM, defines={**GEMM.defines, "ROWS": 2})):
        with pytest.raises(Unsupported, match="no build of the present source"):
            openacc.find_build(spec, quick_config(openacc_builds=str(moved)))


def test_without_a_compiler_both_remedies_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(openacc, "offload_compiler", lambda: None)
    with pytest.raises(Unsupported, match=r"apt install .* `kernel-ladder offload FOLDER`"):
        openacc.find_build(GEMM, quick_config())
    done = run_cli("offload", tmp_path / "out", env={**os.environ, "PATH": str(tmp_path), "CC": "cc"})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert not (tmp_path / "out").exists()
