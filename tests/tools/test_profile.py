import json
import shutil

import pytest
from support import QUICK, REPOSITORY, gpu_absence, quick_config, run_cli

from kernel_ladder.backends.cuda.nvcc import cuda_tool
from kernel_ladder.profile import MissingTool, require_tool
from kernel_ladder.profile.counters import METRICS, KernelProfile, read_launches, summarise
from kernel_ladder.profile.cpu import vectorisation
from kernel_ladder.variant.finding import read_variant

SETTINGS = [f"--config={key}={value}" for key, value in QUICK.items()]
SMALL = ["--set=m=200", "--set=n=200", "--set=k=200", *SETTINGS]
RUNNING_SUM = """from dataclasses import dataclass
import kernel_ladder as kl

@dataclass(frozen=True)
class Running(kl.Workload):
    rows: int = 64
    columns: int = 500
    flops = property(lambda self: 2 * self.rows * self.columns)

    def inputs(self, rng):
        return {"x": rng.random((self.rows, self.columns), "float32")}

    def reference(self, x):
        return (2 * x).cumsum(axis=1)
"""
RUNNING_SUM_IN_C = """void solve(const float* x, float* output, int rows, int columns) {
    for (long row = 0; row < (long)rows * columns; row += columns) {
        for (int i = 0; i < columns; ++i) output[row + i] = x[row + i] * 2;
        for (int i = 1; i < columns; ++i) output[row + i] += output[row + i - 1];
    }
}
"""
RUNNING_SUM_IN_CUDA = """template <int FACTOR> __global__ void scan(const float* x, float* output, int columns) {
    float sum = 0;
    for (int i = blockIdx.x * columns; i < (blockIdx.x + 1) * columns; ++i) output[i] = sum += FACTOR * x[i];
}
void solve(const float* x, float* output, int rows, int columns) { scan<2><<<rows, 1>>>(x, output, columns); }
"""
needs_tools = pytest.mark.skipif(not (cuda_tool("ncu") and cuda_tool("compute-sanitizer")), reason="needs both tools")
COMPILER_LOG = "Function properties for busy\n    8 bytes stack frame, 24 bytes spill stores, 24 bytes spill loads"


def ncu_output(**launches):
    rows = ["==PROF== Connected to process 1", '"ID","Kernel Name","Metric Name","Metric Value"']
    for number, (name, values) in enumerate(launches.items()):
        rows += [f'"{number}","{name}","{m}","{v:,}"' for m, v in zip(METRICS, values, strict=True)]
    return "\n".join(rows)


def test_each_kernel_gets_its_figures_and_its_limit():
    printed = ncu_output(
        streaming=(80_000, 16, 9000, 90, 88, 88, 20),
        busy=(2_500_000, 255, 1024, 12.5, 40, 5, 85),
        tiled=(900_000, 32, 4096, 95, 90, 3, 70),
        tiny=(30_000, 32, 4, 12, 2, 1, 2),
        persistent=(30_000, 168, 128, 12, 40, 10, 50),
    )
    found = {one.name: one for one in summarise(read_launches(printed), COMPILER_LOG, 132)}
    assert found["busy"] == KernelProfile(
        "busy", 1, 2.5, 255, 24, 0.125, 0.4, 0.85, "limited by arithmetic; it spills registers"
    )
    assert found["streaming"].verdict == "limited by device memory"
    assert "shared-memory traffic" in found["tiled"].verdict
    assert "4 blocks for 132" in found["tiny"].verdict
    assert "few warps" in found["persistent"].verdict


def test_a_lack_of_permission_or_of_the_tool_says_what_to_do():
    with pytest.raises(MissingTool, match="run as root"):
        read_launches("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    with pytest.raises(MissingTool, match="put `no-such-tool` on PATH"):
        require_tool("no-such-tool", "It")


def test_a_template_instance_gets_its_name_and_its_own_spills():
    symbol = "_Z4copyILi4EEvPf"
    launches = read_launches(ncu_output(**{symbol: (9000, 16, 900, 90, 8, 8, 2)}))
    (kernel,) = summarise(launches, COMPILER_LOG.replace("busy", symbol), 132)
    assert (kernel.name, kernel.spill_bytes) == ("copy<4>", 24)


def test_a_library_variant_is_bad_input():
    assert run_cli("profile", "gemm", "numpy").returncode == 2


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_innermost_loops_are_told_apart(tmp_path, monkeypatch, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("CC", compiler)
    (tmp_path / "mine.c").write_text(RUNNING_SUM_IN_C)
    found = vectorisation(read_variant(tmp_path / "mine.c", "gemm"), quick_config(cache_dir=str(tmp_path / "cache")))
    assert [(loop.line, bool(loop.reason)) for loop in found if not loop.vectorised] == [(4, True)]
    assert 3 in (loop.line for loop in found if loop.vectorised)


def test_the_advised_pragma_works_in_a_variant_that_is_not_parallel(tmp_path):
    def is_vectorised(pragma):
        loop = "for (int i = 0; i < k; ++i) most = a[i] > most ? a[i] : most;"
        lines = [
            "void solve(const float* a, float* output, int k) { float most = 0;",
            pragma,
            loop,
            "*output = most; }",
        ]
        (tmp_path / "mine.c").write_text("\n".join(lines))
        found = vectorisation(
            read_variant(tmp_path / "mine.c", "gemm"), quick_config(cache_dir=str(tmp_path / "cache"))
        )
        return any(one.vectorised for one in found)

    assert (is_vectorised(""), is_vectorised("#pragma omp simd reduction(max : most)")) == (False, True)


def test_profiles_a_c_file_on_a_users_workload(tmp_path):
    (tmp_path / "running.py").write_text(RUNNING_SUM)
    (tmp_path / "mine.c").write_text(RUNNING_SUM_IN_C)
    done = run_cli("profile", "running.py", "mine.c", *SETTINGS, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "vectorised 1 of 2" in done.stdout
    (rate,) = json.loads((tmp_path / "results/profiles/running/mine.json").read_text())["kernels"]
    assert rate["gflops"] == pytest.approx(2 * 64 * 500 / rate["time_ms"] / 1e6)
    assert rate["compute_share"] > 0 and rate["memory_share"] > 0


@pytest.mark.parametrize(("old", "new", "said"), [("* 2", "* 3", "(incorrect)"), ("* 2;", "* ;", "does not compile")])
def test_a_wrong_c_file_gets_no_rate(tmp_path, old, new, said):
    (tmp_path / "running.py").write_text(RUNNING_SUM)
    (tmp_path / "mine.c").write_text(RUNNING_SUM_IN_C.replace(old, new))
    done = run_cli("profile", "running.py", "mine.c", *SETTINGS, cwd=tmp_path)
    assert (done.returncode, said in done.stderr, "GFLOP/s" in done.stdout) == (1, True, False)


@pytest.mark.gpu
@needs_tools
def test_profiles_a_cuda_file_on_a_users_workload(tmp_path):
    (tmp_path / "running.py").write_text(RUNNING_SUM)
    (tmp_path / "mine.cu").write_text(RUNNING_SUM_IN_CUDA)
    done = run_cli("profile", "running.py", "mine.cu", *SETTINGS, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "scan<2>: " in done.stdout and "memcheck: clean" in done.stdout


@pytest.mark.skipif(not gpu_absence(), reason="there is a GPU")
def test_without_a_gpu_the_message_says_so():
    done = run_cli("profile", "gemm", "naive", "--config=emulate=false")
    assert (done.returncode, done.stderr) == (1, f"kernel-ladder: {gpu_absence()}\n")


@pytest.mark.gpu
@needs_tools
def test_profiles_a_rung(tmp_path):
    done = run_cli("profile", "gemm", "shared_memory", *SMALL, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    profile = json.loads((tmp_path / "results/profiles/gemm/shared_memory.json").read_text())
    (kernel,) = profile["kernels"]
    assert kernel["registers"] > 8 and 0 < kernel["compute_share"] < 1 and 0 < kernel["occupancy"] <= 1
    assert profile["sanitizer"] == {"memcheck": "clean", "racecheck": "clean"}


@pytest.mark.gpu
@needs_tools
def test_work_on_constants_is_left_out(tmp_path):
    done = run_cli("profile", "cnn", "tensor_core", "--case", "test10", "--no-sanitize", cwd=tmp_path)
    assert "first_convolution: " in done.stdout and "narrow: " not in done.stdout, done.stdout + done.stderr


@pytest.mark.gpu
@needs_tools
def test_finds_a_missing_barrier_with_its_line(tmp_path):
    folder = shutil.copytree(REPOSITORY / "kernels/gemm/shared_memory", tmp_path / "racy")
    source = folder / "kernel.cu"
    source.write_text(source.read_text().replace("__syncthreads();", ""))
    done = run_cli("profile", "gemm", folder, *SMALL, cwd=tmp_path)
    assert done.returncode == 1
    assert "kernel.cu:" in done.stdout.partition("racecheck: ")[2], done.stdout + done.stderr
