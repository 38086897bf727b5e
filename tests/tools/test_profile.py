import json
import shutil

import pytest
from support import QUICK, REPOSITORY, gpu_absence, run_cli

from kernel_ladder.backends.cuda.compiler import cuda_tool
from kernel_ladder.measure.profiling import MissingTool, kernels, ncu, require_tool, sanitizer

SMALL = ["--set=m=200", "--set=n=200", "--set=k=200", *(f"--config={key}={value}" for key, value in QUICK.items())]
needs_tools = pytest.mark.skipif(not (cuda_tool("ncu") and cuda_tool("compute-sanitizer")), reason="needs both tools")
COMPILER_LOG = "Function properties for busy\n    8 bytes stack frame, 24 bytes spill stores, 24 bytes spill loads"


def ncu_output(**launches):
    rows = ["==PROF== Connected to process 1", '"ID","Kernel Name","Metric Name","Metric Value"']
    for number, (name, values) in enumerate(launches.items()):
        rows += [f'"{number}","{name}","{m}","{v:,}"' for m, v in zip(kernels.METRICS, values, strict=True)]
    return "\n".join(rows)


def test_each_kernel_gets_its_figures_and_its_limit():
    printed = ncu_output(
        streaming=(80_000, 16, 9000, 90, 88, 88, 20),
        busy=(2_500_000, 255, 1024, 12.5, 40, 5, 85),
        tiled=(900_000, 32, 4096, 95, 90, 3, 70),
        tiny=(30_000, 32, 4, 12, 2, 1, 2),
    )
    found = {one.name: one for one in kernels.summarise(ncu.read_launches(printed), COMPILER_LOG, 132)}
    assert found["busy"] == kernels.KernelProfile(
        "busy", 1, 2.5, 255, 24, 0.125, 0.4, 0.85, "limited by arithmetic; it spills registers"
    )
    assert found["streaming"].verdict == "limited by device memory"
    assert "shared-memory traffic" in found["tiled"].verdict
    assert "4 blocks for 132" in found["tiny"].verdict


def test_a_lack_of_permission_or_of_the_tool_says_what_to_do():
    with pytest.raises(MissingTool, match="run as root"):
        ncu.read_launches("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    with pytest.raises(MissingTool, match="put `no-such-tool` on PATH"):
        require_tool("no-such-tool", "It")


def test_only_a_summary_of_zero_is_clean():
    assert sanitizer.first_finding("========= ERROR SUMMARY: 0 errors") == sanitizer.CLEAN
    assert sanitizer.first_finding("========= ERROR SUMMARY: 0 errors", "wrong") == "wrong"
    assert sanitizer.first_finding("========= ERROR SUMMARY: 10 errors") != sanitizer.CLEAN
    assert sanitizer.first_finding("") != sanitizer.CLEAN


def test_a_cpu_variant_is_bad_input():
    assert run_cli("profile", "gemm", "cpu").returncode == 2


@pytest.mark.skipif(not gpu_absence(), reason="there is a GPU")
def test_without_a_gpu_the_message_says_so():
    done = run_cli("profile", "gemm", "naive")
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
def test_finds_a_missing_barrier_with_its_line(tmp_path):
    folder = shutil.copytree(REPOSITORY / "kernels/gemm/shared_memory", tmp_path / "racy")
    source = folder / "kernel.cu"
    source.write_text(source.read_text().replace("__syncthreads();", ""))
    done = run_cli("profile", "gemm", folder, *SMALL, cwd=tmp_path)
    assert done.returncode == 1
    assert "kernel.cu:" in done.stdout.partition("racecheck: ")[2], done.stdout + done.stderr
