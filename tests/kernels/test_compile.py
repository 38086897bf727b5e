import shutil

import pytest
from support import CACHE_DIR, REPOSITORY, quick_config

from kernel_ladder.backends.cuda import compiler
from kernel_ladder.backends.signature import read_signatures
from kernel_ladder.spec.variants import list_variants, read_variant

pytestmark = pytest.mark.skipif(compiler.nvcc_version() is None, reason="nvcc is not installed")

CUDA_VARIANTS = [spec for spec in list_variants(quick_config()) if spec.source and spec.source.suffix == ".cu"]
TEACHING_RUNGS = ("naive", "vectorized", "shared_memory", "register_tiled", "streams", "tensor_core")


@pytest.mark.parametrize("spec", CUDA_VARIANTS, ids=lambda spec: f"{spec.workload}-{spec.name}")
def test_compiles_for_every_gpu_that_it_claims(spec):
    if spec.name in TEACHING_RUNGS:
        assert spec.capability == "7.5"
    for capability in [(7, 5), (9, 0)] if spec.capability == "7.5" else [(9, 0)]:
        cubin = compiler.compile_variant(spec, capability, CACHE_DIR).read_bytes()
        assert any(f".text.{name}\0".encode() in cubin for name in read_signatures(spec))


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_the_harness_kernels_compile(capability):
    assert b"harness_digest" in compiler.compile_harness(capability, CACHE_DIR).read_bytes()


def test_a_folder_name_never_reaches_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(REPOSITORY / "kernels/gemm/naive", tmp_path / 'ä "$(touch ran)" `touch ran`, $x')
    cubin = compiler.compile_variant(read_variant(folder, "gemm"), (7, 5), str(folder / "cache"))
    assert cubin.read_bytes().startswith(b"\x7fELF")
    assert not (tmp_path / "ran").exists()
