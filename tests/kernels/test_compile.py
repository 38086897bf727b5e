import pytest
from support import CACHE_DIR, quick_config

from kernel_ladder.backends.cuda import compiler
from kernel_ladder.backends.signature import read_signatures
from kernel_ladder.catalog import list_variants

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
