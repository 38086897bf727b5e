"""Old and new toolkits against old and new cards. OLD_CUDA_HOME names a CUDA 12.0, which CI installs."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from stand_in_driver import Card, plug_in_nvml
from support import REPOSITORY, quick_config

from kernel_ladder.backends import extras
from kernel_ladder.backends.cuda import nvcc
from kernel_ladder.backends.cuda.nvcc import Target, choose_target
from kernel_ladder.cli import devices as missing
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.variant.finding import read_variant

NAIVE = REPOSITORY / "kernels/gemm/naive"


@pytest.fixture
def cuda_12_0(monkeypatch):
    if "OLD_CUDA_HOME" not in os.environ:
        pytest.skip("set OLD_CUDA_HOME to a CUDA 12.0 toolkit")
    monkeypatch.setenv("PATH", f"{os.environ['OLD_CUDA_HOME']}/bin{os.pathsep}{os.environ['PATH']}")
    assert nvcc.nvcc_release() == (12, 0)


@pytest.fixture
def cuda_13():
    if (nvcc.nvcc_release() or (0, 0))[0] != 13:
        pytest.skip("the nvcc here is not from CUDA 13")


@pytest.mark.parametrize("card", [(10, 0), (12, 0)])
def test_a_card_newer_than_nvcc_gets_ptx(cuda_12_0, card):
    chosen = choose_target(card, None, (13, 0))
    assert chosen == Target(9, 0, ptx=True)
    assert (
        b".target sm_90"
        in nvcc.compile_variant(
            replace(read_variant(NAIVE, "gemm"), flags=["-Xfatbin", "-compress=false"]), chosen, quick_config()
        ).path.read_bytes()
    )


def test_a_rung_for_one_architecture_is_not_built_as_ptx():
    spec = read_variant(NAIVE, "gemm")
    with pytest.raises(Unsupported, match=r"needs compute capability 9\.0"):
        Target(9, 0, ptx=True).architecture(replace(spec, capability="9.0a"))
    both = replace(spec, specific="9.0a")
    assert [Target(9, 0, ptx).architecture(both) for ptx in (False, True)] == ["90a", "90"]


def test_a_rung_that_declares_a_newer_toolkit_is_a_skip(cuda_12_0):
    with pytest.raises(Unsupported, match=r"needs CUDA 12\.4 or later, and this nvcc is 12\.0"):
        nvcc.compile_variant(replace(read_variant(NAIVE, "gemm"), toolkit="12.4"), (9, 0), quick_config())


@pytest.mark.parametrize("card", [(6, 1), (7, 0)])
def test_cuda_12_builds_the_ceilings_for_an_old_card(cuda_12_0, card):
    assert (
        b"harness_fp32_rate" in nvcc.compile_ceilings(choose_target(card, None, (12, 0)), quick_config()).read_bytes()
    )


@pytest.mark.parametrize("card", [(6, 1), (7, 0)])
def test_a_card_older_than_nvcc_is_a_skip(cuda_13, card):
    with pytest.raises(Unsupported, match="install CUDA 12"):
        choose_target(card, None, (13, 0))


def test_a_driver_older_than_nvcc_is_a_skip(cuda_13):
    with pytest.raises(Unsupported, match=r"the driver only for 12\.4; update"):
        choose_target((7, 5), None, (12, 4))


def test_only_ptx_needs_a_driver_as_new_as_nvcc(monkeypatch, cuda_13):
    monkeypatch.setattr(nvcc, "nvcc_release", lambda: (12, 5))
    assert choose_target((9, 0), None, (12, 4)) == Target(9, 0)
    with pytest.raises(Unsupported, match=r"nvcc is from CUDA 12\.5"):
        choose_target((9, 0), "7.5", (12, 4))


def test_a_build_capability_must_be_known_and_no_newer_than_the_card(cuda_13):
    with pytest.raises(InputError, match="build_capability must be one of"):
        choose_target((9, 0), "T4", (13, 0))
    with pytest.raises(Unsupported, match=r"9\.0, which is newer than this GPU's 7\.5"):
        choose_target((7, 5), "9.0", (13, 0))


def test_the_remedy_puts_a_toolkit_that_is_off_path_on_it(tmp_path, monkeypatch):
    (tmp_path / "my cuda/bin").mkdir(parents=True)
    shutil.copy(shutil.which("true"), tmp_path / "my cuda/bin/nvcc")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "my cuda"))
    assert f"run: PATH='{tmp_path}/my cuda/bin':\"$PATH\" pip install" in extras.install_command("cuda")


def test_all_that_a_bare_machine_lacks_is_listed_with_its_command(tmp_path, monkeypatch):
    plug_in_nvml(monkeypatch, Card(driver=12040))
    for name in ("PATH", "CUDA_HOME", "CC"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(nvcc, "nvcc_version", lambda: None)
    monkeypatch.setattr(extras.util, "find_spec", lambda module: None)
    monkeypatch.setattr(missing.sysconfig, "get_path", lambda name: Path(tmp_path))
    listed = "\n".join(lack.remedy for lack in missing.find_missing(quick_config()))
    for command in ("no C compiler", "nvcc was not found", "apt install g++", "-dev", "[cuda12]", "[torch-cuda12]"):
        assert command in listed


def test_a_toolkit_that_is_too_partial_to_build_pycuda_is_listed(tmp_path, monkeypatch):
    plug_in_nvml(monkeypatch, Card())
    (tmp_path / "include").mkdir()
    (tmp_path / "include/cuda.h").touch()
    monkeypatch.setattr(missing, "cuda_tool", lambda name: str(tmp_path / "bin" / name))
    monkeypatch.setattr(extras.util, "find_spec", lambda module: None)
    assert any("has no cudaProfiler.h, curand.h" in lack.remedy for lack in missing.find_missing(quick_config()))


def test_a_library_for_too_new_a_cuda_is_listed(monkeypatch):
    plug_in_nvml(monkeypatch, Card("Tesla V100", (7, 0)))
    monkeypatch.setattr(extras.util, "find_spec", lambda module: object())
    monkeypatch.setattr(missing, "package_versions", lambda name: {name: "1" if "jax" in name else None})
    (lack,) = (
        lack for lack in missing.find_missing(quick_config()) if "CUDA 13" in lack.remedy and "pip" in lack.remedy
    )
    assert "[jax-cuda12]" in lack.remedy
