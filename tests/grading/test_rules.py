from dataclasses import replace

import pytest
from starters import C_WITH_HOST, write_starter
from support import make_case, quick_config, variants

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.grading.assignment import Limits, Rules
from kernel_ladder.grading.copies import code_key, copy_flags, program_key
from kernel_ladder.grading.rules import admit, rung_files
from kernel_ladder.variant.finding import find_variant, list_variants
from kernel_ladder.variant.starter import starter_files

RULES = Rules(make_case("gemm").ladder, "fp32", Limits(), ban_libraries=True)


@pytest.mark.parametrize(
    ("edit", "used"),
    [
        (("kernel.c", "", "#include <cublas_v2.h>\n"), r"cublas_v2.h \(kernel.c\)"),
        (("kernel.c", "", '#include "cutlass/gemm/gemm.h"\n'), "cutlass/"),
        (("host.py", "", "import torch.nn\n"), r"torch.nn \(host.py, line \d+\)"),
        (("host.py", "", "from scipy.linalg import blas\n"), "scipy.linalg"),
        (("host.py", "", "product = lambda a, b: a @ b\n"), "NumPy's @"),
        (("host.py", "", "import numpy as np\nproduct = np.einsum\n"), "NumPy's einsum"),
        (("variant.toml", "", 'flags = ["-lcublas_static"]\n'), "-lcublas_static"),
        (("variant.toml", 'backend = "c"', 'backend = "numpy"'), "the numpy back end"),
    ],
)
def test_the_ban_names_the_library_and_is_optional(tmp_path, edit, used):
    folder = write_starter(tmp_path / "mine", edit)
    with pytest.raises(InputError, match=f"banned, and it uses {used}"):
        admit(folder, RULES)
    assert admit(folder, replace(RULES, ban_libraries=False)).folder == folder


def test_the_ban_passes_a_copy_of_every_rung_and_no_peer(tmp_path):
    for spec in (parameter.values[0] for parameter in variants()):
        folder = tmp_path / spec.workload / spec.name
        for name, text in starter_files(spec).items():
            write_text(folder / name, text)
        rules = replace(RULES, ladder=make_case(spec.workload).ladder, precision=spec.precision)
        if spec.peer:
            with pytest.raises(InputError, match="banned"):
                admit(folder, rules)
        elif spec.backend != "torch":
            assert admit(folder, rules).backend == spec.backend


def test_only_the_starter_turns_openmp_on(tmp_path):
    folder = write_starter(tmp_path / "mine", ("kernel.c", "", "void idle() {\n#pragma omp parallel\n;}\n"))
    assert admit(folder, RULES).parallel
    assert not admit(folder, replace(RULES, starter=write_starter(tmp_path / "starter"))).parallel


def test_the_assignment_sets_the_precision(tmp_path):
    with pytest.raises(InputError, match="declares fp16, and the assignment asks for fp32"):
        admit(write_starter(tmp_path / "loose", ("variant.toml", "fp32", "fp16")), RULES)
    assert admit(write_starter(tmp_path / "strict"), replace(RULES, precision="fp16")).precision == "fp16"


@pytest.mark.parametrize(
    "edit",
    [
        ("kernel.c", "", '#include "../other/kernel.c"\n'),
        ("variant.toml", "", 'source = "../other/kernel.c"\n'),
        ("variant.toml", "", 'include = ["../other"]\n'),
        ("variant.toml", "", 'host = "{other}/host"\n'),
    ],
)
def test_files_of_another_submission_are_refused(tmp_path, edit):
    other = write_starter(tmp_path / "other")
    with pytest.raises(InputError, match="outside its folder"):
        admit(write_starter(tmp_path / "mine", (*edit[:2], edit[2].format(other=other))), RULES)


@pytest.mark.parametrize("name", ["gemm/cpu_simd.c", "gemm/tiles.cuh", "conv/hopper/block.cuh", "tile_product.cl"])
def test_no_part_of_any_rung_may_be_included(tmp_path, name):
    rungs = rung_files(RULES, list_variants(quick_config(), "gemm"))
    assert admit(write_starter(tmp_path / "fair", ("kernel.c", "", '#include "simd.h"\n')), RULES, rungs)
    with pytest.raises(InputError, match="part of a rung"):
        admit(write_starter(tmp_path / "mine", ("kernel.c", "", f'#include "{name}"\n')), RULES, rungs)


def test_a_list_bans_just_the_libraries_in_it(tmp_path):
    folder = write_starter(tmp_path / "mine", ("kernel.c", "", "#include <cub/cub.cuh>\n#include <omp.h>\n"))
    assert admit(folder, replace(RULES, ban_libraries=["cublas"])).folder == folder
    with pytest.raises(InputError, match=r"uses omp\.h"):
        admit(folder, replace(RULES, ban_libraries=["cublas", "OMP"]))


@pytest.mark.parametrize(
    "keys",
    [
        *(
            f'flags = ["{flag}"]'
            for flag in ("-fplugin=./x.so", "-B.", "@more", "-I/", "-Wl,-T,x", "-wrapper", "-ccbin")
        ),
        'defines = { TILE = "$(date)" }',
    ],
)
def test_a_flag_that_could_run_or_read_something_is_refused(tmp_path, keys):
    with pytest.raises(InputError, match="not allowed in a submission"):
        admit(write_starter(tmp_path / "mine", ("variant.toml", "", f"{keys}\n")), RULES)


def test_flags_that_tune_the_code_are_taken(tmp_path):
    keys = 'flags = ["-O2", "-ffast-math", "-mavx2", "-DTILE=64", "--use_fast_math", "-maxrregcount=64"]\n'
    assert len(admit(write_starter(tmp_path / "mine", ("variant.toml", "", keys)), RULES).flags) == 6


def test_a_manifest_that_points_at_a_shipped_kernel_is_no_submission(tmp_path):
    keys = 'source = "gemm/cpu_simd.c"\nbackend = "c"\n'
    write_text(tmp_path / "no_code/variant.toml", keys)
    with pytest.raises(InputError, match="has no code of its own"):
        admit(tmp_path / "no_code", RULES)


def test_copies_are_found_through_spacing_and_comments_and_no_further(tmp_path):
    changed = ("kernel.c", "] = 0;", "] = 0.f;")
    edits = {
        "rung": [("kernel.c", "row < m", "row /* mine */\n<m")],
        "ann": [changed],
        "bob": [changed, ("kernel.c", "", "// mine\n")],
        "hosted": [changed, ("host.py", "", "extra = 1\n")],
        "own": [("kernel.c", "] = 0;", "] = 0.;")],
    }
    specs = {name: admit(write_starter(tmp_path / name, *own), RULES) for name, own in edits.items()}
    keys, known = (
        {name: code_key(spec) for name, spec in specs.items()},
        [("cpu", find_variant(quick_config(), "gemm", C_WITH_HOST))],
    )
    assert {name: flag.removeprefix("same code: as ") for name, flag in copy_flags(keys, known, True).items()} == {
        "rung": "cpu",
        "ann": "bob and hosted",
        "bob": "ann and hosted",
        "hosted": "ann and bob",
    }
    assert copy_flags(keys, known, named=False)["ann"] == "same code: as another submission"
    assert program_key(specs["ann"]) == program_key(specs["bob"]) != program_key(specs["hosted"])
