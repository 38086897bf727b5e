"""An assignment's rules, and the reasons to refuse a submission before any of it runs."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.precision import satisfies
from kernel_ladder.spec.sources import INCLUDE, find_header, host_files, read_source
from kernel_ladder.spec.variants import VariantSpec, read_variant

LIBRARY_BACKENDS = ("numpy", "torch", "torch_cpu", "jax")
LIBRARY_MODULES = {"torch", "jax", "cupy", "scipy", "skcuda", "nvmath", "triton", "numba", "tensorflow", "pyclblast"}
NUMPY_PRODUCTS = {"dot", "vdot", "inner", "matmul", "einsum", "tensordot", "linalg", "convolve", "correlate"}
LIBRARY_HEADER = re.compile(r"(cublas|cudnn|cusparse|cufft|cutlass/|cute/|thrust/|cub/|cblas|clblas|mkl|dnnl)", re.I)
LIBRARY_FILE = re.compile(r"lib(cublas|cudnn|cusparse|cufft|cutensor|torch|\w*blas|mkl|dnnl|jax)", re.I)


@dataclass(frozen=True)
class Rules:
    case: Case
    precision: str
    time_limit_s: float
    memory_limit_mb: float
    size_limit_mb: float
    ban_libraries: bool
    sandboxed: bool


def admit(folder: Path, rules: Rules) -> VariantSpec:
    """The unpacked submission as it is to be run, or `InputError` with the reason why not."""
    spec = read_variant(folder, rules.case.ladder)
    if not satisfies(spec.precision, rules.precision):
        raise InputError(f"declares {spec.precision}, and the assignment asks for {rules.precision}")
    sources = _own_kernel_files(spec)
    if rules.ban_libraries and (used := next(_libraries(spec, sources), None)):
        raise InputError(banned(used))
    # The time limit decides what is too slow, and not the submission's own guess.
    return replace(spec, precision=rules.precision, nominal_gflops=None)


def banned(used: str) -> str:
    return f"vendor libraries are banned, and it uses {used}"


def _own_kernel_files(spec: VariantSpec) -> list[Path]:
    """Follow the includes, but open nothing outside the submission: this process is not in the sandbox."""

    def inside(path: Path) -> Path:
        if not any(path.resolve().is_relative_to(root) for root in (spec.folder, KERNELS)):
            raise InputError(f"uses {path.name}, which is outside its folder")
        return path.resolve()

    if spec.host_file:
        inside(spec.host_file)
    found = [inside(spec.source)] if spec.source else []
    for path in found:
        for name in INCLUDE.findall(read_source(path)):
            header = find_header(spec, path, name)
            if header and inside(header) not in found:
                found.append(header)
    return found


def _libraries(spec: VariantSpec, sources: Iterable[Path]) -> Iterator[str]:
    if spec.backend in LIBRARY_BACKENDS:
        yield f"the {spec.backend} back end"
    for path in sources:
        yield from (
            f"{name} ({path.name})" for name in INCLUDE.findall(read_source(path)) if LIBRARY_HEADER.match(name)
        )
    for path in host_files(spec):
        try:
            tree = ast.parse(read_source(path))
        except SyntaxError:
            continue  # The worker reports it, with its line.
        for node in ast.walk(tree):
            if used := _library_call(node):
                yield f"{used} ({path.name}, line {getattr(node, 'lineno', '?')})"


def _library_call(node: ast.AST) -> str | None:
    match node:
        case ast.alias(name=name) | ast.ImportFrom(module=str(name)) if name.partition(".")[0] in LIBRARY_MODULES:
            return name
        case ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            return "NumPy's @"
        # A host may well call a kernel of its own `self.matmul`.
        case ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name) | ast.alias(name=name) if (
            name in NUMPY_PRODUCTS
        ):
            return f"NumPy's {name}"
    return None
