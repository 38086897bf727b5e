"""A compiler that can build nothing is the machine's fault, and no variant or student is blamed for it."""

import pytest
from pipeline.folders import add_variant, snakemake, statuses, summary_rows
from starters import write_starter
from support import QUICK, make_case, needs_nvcc, quick_config, run_cli, run_variant

from kernel_ladder.backends import c, openacc
from kernel_ladder.backends.cuda.nvcc import report_without_gpu
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.measure.candidate import Candidate
from kernel_ladder.variant.finding import find_variant, read_variant

BROKEN_COMPILER = "the compiler here fails even on an empty source"
KERNEL = "__global__ void nothing() {}\nvoid solve() { nothing<<<1, 1>>>(); }\n"


@pytest.fixture
def linker(tmp_path, monkeypatch):
    """`CC` keeps its version, but cannot link until this file is made."""
    wrapper, linker = tmp_path / "my-cc", tmp_path / "linker"
    wrapper.write_text(
        f'#!/bin/sh\ncase " $* " in *" -shared "*) test -e {linker} || {{ echo "error: no linker"; exit 1; }};; esac\n'
        'exec cc "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    return linker


def compile_cuda(folder, text):
    (folder / "mine.cu").write_text(text)
    spec = read_variant(folder / "mine.cu", "gemm", "fp32")
    return report_without_gpu(spec, quick_config(cache_dir=str(folder / "cache")))


def test_the_pipeline_skips_the_variant_until_the_compiler_is_fixed(tmp_path, linker):
    add_variant(tmp_path, "mine")
    arguments = ["results/twice/mine.json", "--configfile", "test.yaml"]
    assert snakemake(tmp_path, *arguments).returncode == 0
    assert statuses(tmp_path, "mine") == {"small": "skipped", "tall": "skipped"}
    assert "(error: no linker); fix or replace my-cc" in (tmp_path / "results/twice/mine.json").read_text()
    linker.touch()
    assert snakemake(tmp_path, *arguments).returncode == 0
    assert statuses(tmp_path, "mine") == {"small": "ok", "tall": "ok"}


def test_a_submission_is_not_run_until_the_compiler_is_fixed(tmp_path, linker):
    write_starter(tmp_path / "class/right")
    (tmp_path / "cache").mkdir()
    config = [f"--config={key}={value}" for key, value in {**QUICK, "cache_dir": tmp_path / "cache"}.items()]

    def status():
        sizes = ["--set=m=8", "--set=n=8", "--set=k=8"]
        done = run_cli("grade", "gemm", "class", "--no-sandbox", *sizes, *config, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return next(row["status"] for row in summary_rows(tmp_path, "grades/gradebook.csv") if row["name"] == "right")

    assert status() == "not run"
    linker.touch()
    assert status() == "pass"


def test_an_offload_compiler_that_cannot_build_our_own_probe(tmp_path, linker, monkeypatch):
    monkeypatch.setattr(openacc, "offload_compiler", lambda: openacc.Compiler(c.host_compiler(), openacc.GCC_FLAGS, ()))
    with pytest.raises(Unsupported, match=f"{BROKEN_COMPILER} .*no linker"):
        openacc.find_build(None, quick_config(cache_dir=str(tmp_path / "cache")))


@needs_nvcc
def test_nvcc_with_a_host_compiler_that_it_refuses(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", "-D__GNUC__=99")
    with pytest.raises(Unsupported, match=f"{BROKEN_COMPILER} .*unsupported GNU version"):
        compile_cuda(tmp_path, KERNEL)


@needs_nvcc
@pytest.mark.parametrize(
    ("head", "header"),
    [('// flags = ["--no-such-flag"]\n', "unused.h"), ("", "cuda_runtime.h")],
    ids=["flag", "header"],
)
def test_a_variant_that_breaks_the_compiler_itself_still_fails(tmp_path, head, header):
    (tmp_path / header).write_text("#error mine\n")
    with pytest.raises(VariantError, match="does not compile"):
        compile_cuda(tmp_path, head + KERNEL)


def test_a_mistake_that_comes_before_the_compilers_fault_is_the_variants(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc -lno-such-library")
    (tmp_path / "mine.c").write_text("nonsense")
    record = run_variant(read_variant(tmp_path / "mine.c", "gemm"), [make_case("gemm")], quick_config())
    assert record.status == "failed" and "mine.c:" in record.worst.reason


@pytest.mark.parametrize(("required", "status"), [(False, "skipped"), (True, "failed")])
def test_require_gpu_does_not_pass_over_it(monkeypatch, required, status):
    def cannot_build(candidate, spec, case):
        raise Unsupported("nvcc fatal", "broken_compiler")

    monkeypatch.setattr(Candidate, "_start", cannot_build)
    config = quick_config(require_gpu=required)
    assert run_variant(find_variant(config, "gemm", "naive"), [make_case("gemm")], config).status == status
