"""Every shipped CUDA kernel compiles. `-m opt_in` adds every card that it claims, with the nvcc that is on PATH."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support import REPOSITORY, needs_nvcc, quick_config

from kernel_ladder.backends.cuda import nvcc
from kernel_ladder.backends.cuda.nvcc import Target, dotted, parse_version
from kernel_ladder.errors import Unsupported
from kernel_ladder.variant.finding import list_variants, read_variant

pytestmark = needs_nvcc

SHIPPED = list_variants(quick_config(kernel_dirs=[str(REPOSITORY / "examples/softmax")]))
CUDA_VARIANTS = [spec for spec in SHIPPED if spec.source and spec.source.suffix == ".cu"]
TEACHING_RUNGS = ("naive", "vectorized", "shared_memory", "register_tiled", "streams", "tensor_core")
CARDS = [(7, 5), (8, 0), (8, 6), (9, 0), (10, 0), (12, 0)]


def label(value):
    return dotted(value) if isinstance(value, tuple) else f"{value.workload}-{value.name}"


def claims(spec, card):
    needed = parse_version(spec.capability)
    return card == needed if spec.capability.endswith("a") else card >= needed


def assert_compiles(spec, card):
    if card not in nvcc.nvcc_capabilities():
        pytest.skip(f"this nvcc does not know {dotted(card)}")
    try:
        built = nvcc.compile_variant(spec, card, quick_config())
    except Unsupported as error:
        assert spec.toolkit and error.cause == "declined", error
        pytest.skip(str(error))
    assert built.signatures
    assert b"__cuda_syscall_cp_async_bulk" not in built.path.read_bytes(), "a TMA copy became a call"


@pytest.mark.parametrize("spec", CUDA_VARIANTS, ids=label)
def test_compiles_for_the_oldest_card_that_it_claims(spec):
    if spec.name in TEACHING_RUNGS:
        needs_bf16_mma = (spec.name, spec.precision) == ("tensor_core", "bf16")
        assert spec.capability == ("8.0" if needs_bf16_mma else "7.5")
        assert parse_version(spec.toolkit or "12.0") == (12, 0)
    assert_compiles(spec, parse_version(spec.capability))


@pytest.mark.opt_in
@pytest.mark.parametrize(
    ("spec", "card"), [(spec, card) for card in CARDS for spec in CUDA_VARIANTS if claims(spec, card)], ids=label
)
def test_compiles_for_every_card_that_it_claims(spec, card):
    assert_compiles(spec, card)


@pytest.mark.opt_in
@pytest.mark.parametrize("spec", [spec for spec in CUDA_VARIANTS if spec.toolkit], ids=label)
def test_a_rung_that_needs_a_newer_toolkit_compiles_with_it(spec):
    assert_compiles(spec, parse_version(spec.specific or spec.capability))


def test_the_harness_kernels_compile(tmp_path):
    ptx, known = Path(nvcc.__file__).with_name("harness.ptx"), nvcc.nvcc_capabilities()
    for card in (min(known), max(known)):
        command = [*nvcc.nvcc(), "-cubin", f"-arch=sm_{card[0]}{card[1]}", "-o", tmp_path / "harness.cubin", ptx]
        assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
        assert b"harness_fp16_rate" in nvcc.compile_ceilings(Target(*card), quick_config()).read_bytes()


def test_a_folder_name_never_reaches_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(REPOSITORY / "kernels/gemm/naive", tmp_path / 'ä "$(touch ran)" `touch ran`, $x')
    cubin = nvcc.compile_variant(
        read_variant(folder, "gemm"), (7, 5), quick_config(cache_dir=str(folder / "cache"))
    ).path
    assert cubin.read_bytes().startswith(b"\x7fELF")
    assert not (tmp_path / "ran").exists()
