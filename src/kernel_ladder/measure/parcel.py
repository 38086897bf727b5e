"""A variant on its way from the parent to a worker. It may hold a function from a script, a test or a notebook."""

import io
import linecache
import marshal
import pickle
import sys
from importlib import import_module
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np

from kernel_ladder.errors import InputError
from kernel_ladder.spec.blame import is_library
from kernel_ladder.spec.variants import VariantSpec


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value).__name__ == "JITFunction":  # A Triton kernel holds locks, and is made again from its source.
            return _triton_kernel, (value.fn,)
        if isinstance(value, CodeType):  # Whole, with the name of its file, which cloudpickle may leave out.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def wrap(spec: VariantSpec) -> np.ndarray:
    """The function's own module goes by value: a worker could not import a test, and must not run a script."""
    given = getattr(getattr(spec.function, "ladder", None), "given", None)
    modules = (sys.modules.get(getattr(owner, "__module__", "")) for owner in (spec.function, given) if owner)
    own = {module for module in modules if module and not is_library(getattr(module, "__file__", None) or "cell")}
    # A notebook's cells are in no file, and tracebacks and Triton read their text from here.
    cells = {name: entry for name, entry in linecache.cache.items() if len(entry) == 4 and entry[1] is None}
    parcel = io.BytesIO()
    pickle.dump((sys.path, cells) if spec.function else ([], {}), parcel)
    try:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        _Pickler(parcel).dump(spec)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"{spec.name} uses something that cannot be sent to a fresh process ({error})") from None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return np.frombuffer(parcel.getvalue(), np.uint8)


def unwrap(array: np.ndarray) -> VariantSpec:
    """Only a worker calls this. Nothing goes the other way as a pickle."""
    parcel = io.BytesIO(array.tobytes())
    path, cells = pickle.load(parcel)
    sys.path += [folder for folder in path if folder not in sys.path]
    linecache.cache.update(cells)
    spec: VariantSpec = pickle.load(parcel)
    return spec


def _triton_kernel(function: Any) -> Any:
    return import_module("triton").jit(function)
