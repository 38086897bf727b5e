from dataclasses import replace

import pytest
from starters import write_starter
from support import make_case, variants

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.grading.rules import Rules, admit
from kernel_ladder.spec.scaffold import starter_files

RULES = Rules(make_case("gemm"), "fp32", 60, 8000, 20, ban_libraries=True, sandboxed=False)


@pytest.mark.parametrize(
    ("edit", "used"),
    [
        (("kernel.c", "", "#include <cublas_v2.h>\n"), r"cublas_v2.h \(kernel.c\)"),
        (("kernel.c", "", '#include "cutlass/gemm/gemm.h"\n'), "cutlass/"),
        (("host.py", "", "import torch.nn\n"), r"torch.nn \(host.py, line \d+\)"),
        (("host.py", "", "from scipy.linalg import blas\n"), "scipy.linalg"),
        (("host.py", "", "product = lambda a, b: a @ b\n"), "NumPy's @"),
        (("host.py", "", "import numpy as np\nproduct = np.einsum\n"), "NumPy's einsum"),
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
        rules = replace(RULES, case=make_case(spec.workload), precision=spec.precision)
        if spec.peer:
            with pytest.raises(InputError, match="banned"):
                admit(folder, rules)
        elif spec.backend != "torch":
            assert admit(folder, rules).backend == spec.backend


def test_the_assignment_sets_the_precision(tmp_path):
    with pytest.raises(InputError, match="declares fp16, and the assignment asks for fp32"):
        admit(write_starter(tmp_path / "loose", ("variant.toml", "fp32", "fp16")), RULES)
    assert admit(write_starter(tmp_path / "strict"), replace(RULES, precision="fp16")).precision == "fp16"


@pytest.mark.parametrize(
    "edit",
    [
        ("kernel.c", "", '#include "../other/kernel.c"\n'),
        ("variant.toml", "", 'source = "../other/kernel.c"\n'),
        ("variant.toml", "", 'host = "{other}/host"\n'),
    ],
)
def test_files_of_another_submission_are_refused(tmp_path, edit):
    other = write_starter(tmp_path / "other")
    with pytest.raises(InputError, match="outside its folder"):
        admit(write_starter(tmp_path / "mine", (*edit[:2], edit[2].format(other=other))), RULES)
