"""Plain helpers that tests of every part share."""

import subprocess
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pytest

from kernel_ladder.backends import BACKENDS, cuda
from kernel_ladder.backends.cuda.nvcc import cuda_tool, nvcc_version
from kernel_ladder.config import load_config
from kernel_ladder.errors import Unsupported
from kernel_ladder.measure.candidate import Policy
from kernel_ladder.measure.checks import check_once
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.sanitizing import Sanitizing
from kernel_ladder.measure.worker import Worker
from kernel_ladder.variant.finding import list_variants
from kernel_ladder.variant.tuning import tuned
from kernel_ladder.workload.cases import find_case
from kernel_ladder.workload.oracle import Oracle

REPOSITORY = Path(__file__).resolve().parents[1]
# Builds and references are keyed by content, so every test can share them with the pipeline.
CACHE_DIR = str(REPOSITORY / "results" / ".cache")
# The only causes for which a kernel's test may skip: this machine lacks a tool, a library or a device.
ABSENT = ("no_gpu", "not_installed", "broken_compiler")
QUICK = {"cache_dir": CACHE_DIR, "exclusive": False, "tolerated_load": 4096, "time_budget_s": 0.005}
needs_nvcc = pytest.mark.skipif(nvcc_version() is None, reason="nvcc is not installed")


def quick_config(**changes):
    return load_config(QUICK, changes)


def make_case(workload, case=None, **parameters):
    return find_case(quick_config(), workload, case).changed(parameters)


def make_oracle(workload, case=None, **parameters):
    return Oracle(make_case(workload, case, **parameters), quick_config())


def run_variant(spec, cases, config, **policy):
    """Forced, since the tests share a cache, which would remember a variant that is wrong now and then."""
    return Engine(config, Policy(**{"force": True, **policy})).measure([spec], cases)[0]


def course_file(relative):
    path = REPOSITORY.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"the course file {relative} is not distributed with the project")
    return path


def run_cli(*arguments, cwd=None, env=None, under=()):
    command = [*under, sys.executable, "-m", "kernel_ladder", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, timeout=280)


def run_bench(*arguments, peers=False, **keywords):
    settings = [f"--config={key}={value}" for key, value in QUICK.items()]
    return run_cli("bench", *settings, *["--no-peers"] * ("--json" in arguments and not peers), *arguments, **keywords)


@cache
def gpu_absence():
    """Why GPU tests cannot run here, or an empty string."""
    try:
        cuda.require_gpu()
    except Unsupported as error:
        return str(error)
    return ""


def variants(workload=None, backend=None):
    """The shipped variants as pytest parameters, marked `gpu` where they need one."""
    return [
        pytest.param(
            spec,
            id=f"{spec.workload}-{spec.name}",
            marks=[pytest.mark.gpu] if BACKENDS[spec.backend].gpu == "needed" else [],
        )
        for spec in list_variants(quick_config(), workload)
        if backend in (None, spec.backend)
    ]


def assert_correct(spec, oracles, config=None, declines=lambda oracle: False):
    """Check a variant on every oracle. It must decline those for which `declines` is true, and no others."""
    assert not all(map(declines, oracles)), "no oracle would be checked"
    with Worker(spec, config or quick_config()) as worker:
        try:
            worker.build(tuned(spec, worker.open().name, config or quick_config()).defines)
        except Unsupported as error:
            assert error.cause in ABSENT or str(error).startswith("needs "), error
            pytest.skip(str(error))
        for oracle in oracles:
            try:
                with pytest.raises(Unsupported) if declines(oracle) else nullcontext():
                    check_once(worker, oracle)
            except BaseException as error:
                error.add_note(f"on {oracle.describe()}")
                raise


def assert_sanitizer_clean(spec, oracles, tool):
    if not cuda_tool("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    found = Sanitizing(quick_config()).run(spec, [oracles], [tool])
    assert (found.checks, found.reason) == ({tool: "ran"}, "")


SMALL_GEMM = {"m": 24, "n": 20, "k": 16}
GEMM_IN_C = """
void gemm(const float* a, const float* b, float* c, int rows, int n, int k) {
    BEFORE;
    for (int i = 0; i < rows * n; ++i) {
        c[i] = 0;
        for (int j = 0; j < k; ++j) c[i] += a[i / n * k + j] * b[j * n + i % n];
    }
}
"""
GEMM_HOST = """
from kernel_ladder.variant import Variant

class Host(Variant):
    def setup(self):
        s = self.shape
        buffers = self.input("a"), self.input("b"), self.output()
        self.compute = self.device.kernel("gemm").bind(*buffers, s.batch * s.m, s.n, s.k)
"""


def write_gemm_variant(folder, before="", toml=""):
    """A right gemm in C, but for the statement `before` that it starts with."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.c").write_text(
        "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "unistd"))
        + GEMM_IN_C.replace("BEFORE", before)
    )
    (folder / "host.py").write_text(GEMM_HOST)
    (folder / "variant.toml").write_text(f'workload = "gemm"\nbackend = "c"\nprecision = "fp32"\n{toml}')
    return folder
