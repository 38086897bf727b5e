"""From a variant's code, in any of its forms, to the class that the harness drives."""

import sys
from pathlib import Path
from types import ModuleType

from kernel_ladder.backends.cuda.extras import require_extra
from kernel_ladder.backends.solve.compiled import CompiledSolve
from kernel_ladder.backends.solve.python import python_host
from kernel_ladder.errors import VariantError
from kernel_ladder.files import import_file
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.host import Variant
from kernel_ladder.spec.variants import VariantSpec

MODULE = "variant_host"
OPTIONAL_PACKAGES = {"torch": "PyTorch", "triton": "Triton", "cupy": "CuPy", "jax": "JAX"}


def load_host(spec: VariantSpec) -> type[Variant]:
    """The variant's own `Host`, or one that calls its `solve`."""
    if spec.function is not None:
        return python_host(spec.function)
    if spec.host_file is None:
        return CompiledSolve
    module = _import(spec.host_file, spec.folder)
    if spec.problem:
        from kernel_ladder.backends.solve.model import model_host

        return model_host(module, spec.problem)
    host = getattr(module, "Host", None)
    if isinstance(host, type) and issubclass(host, Variant):
        return host
    if callable(getattr(module, "solve", None)):
        return python_host(module.solve)
    raise VariantError(f"{spec.host_file.name} must define `class Host(Variant)` or a function `solve`")


def _import(file: Path, folder: Path) -> ModuleType:
    """It may import modules from `folder`, and shipped ones as `kernels.<workload>...`."""
    package = sys.modules.setdefault("kernels", ModuleType("kernels"))
    package.__path__ = [str(KERNELS)]
    sys.path.append(str(folder))
    try:
        return import_file(MODULE, file)
    except ModuleNotFoundError as error:
        if error.name in OPTIONAL_PACKAGES:
            require_extra(error.name, OPTIONAL_PACKAGES[error.name], error.name)
        raise
