"""The shipped ladders are written as a user's would be."""

import ast
import re
import subprocess

import pytest
from support import REPOSITORY, needs_nvcc, quick_config

from kernel_ladder.backends.cuda.nvcc import nvcc
from kernel_ladder.workload.ladders import list_ladders
from scripts.stand_in import Rung

KERNELS = REPOSITORY / "kernels"
LADDERS = list(list_ladders(quick_config()))
PUBLIC = {"kernel_ladder", "kernel_ladder.variant"}
PUBLIC_NAMES = {"kernel_ladder.operators.normalize", "kernel_ladder.data.load_dataset"}
RUNGS = [Rung(source.parent) for ladder in LADDERS for source in sorted(KERNELS.glob(f"{ladder}/*/kernel.cu"))]
TEACHING_RUNGS = [rung for rung in RUNGS if rung.keys["rung"] < 60 and "capability" not in rung.keys]


def imports(file):
    """Each (module, name in it) that a file imports. A relative one is named from `kernels`."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.parents[node.level - 1].relative_to(REPOSITORY).parts if node.level else ()
            module = ".".join([*package, *filter(None, [node.module])])
            yield from ((module, alias.name) for alias in node.names)


@pytest.mark.parametrize("ladder", LADDERS)
def test_a_ladder_imports_only_public_names_and_its_own_modules(ladder):
    for file in (KERNELS / ladder).rglob("*.py"):
        for module, name in imports(file):
            if module.startswith("kernel_ladder"):
                assert module in PUBLIC or f"{module}.{name}" in PUBLIC_NAMES, file
            elif module.startswith("kernels"):
                assert module.split(".")[1] in (ladder, ladder.removesuffix("_backward")), file


@needs_nvcc
@pytest.mark.parametrize("rung", TEACHING_RUNGS, ids=lambda rung: rung.name)
def test_a_teaching_kernel_compiles_alone_with_the_defines_of_its_rung(rung, tmp_path):
    def compiled(*options):
        return subprocess.run([*nvcc(), *options, "kernel.cu"], cwd=rung.folder, capture_output=True, text=True)

    done = compiled("-cubin", "-o", tmp_path / "kernel.cubin")
    assert done.returncode == 0, done.stderr
    defaults = dict(re.findall(r"(?m)^#define (\w+) (\w+)$", compiled("-E", "-Xcompiler", "-dM").stdout))
    assert all(defaults.get(name, str(value)) == str(value) for name, value in rung.defines.items())
