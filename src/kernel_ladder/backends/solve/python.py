"""The host side of a Python `solve`, which returns its results or fills the outputs that it names."""

import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.backends.solve.arrays import ARRAYS
from kernel_ladder.backends.solve.names import Role, Solve
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.spec.host import Variant
from kernel_ladder.spec.precision import is_floating

BACKEND_OF_PACKAGE = {"torch": "torch", "triton": "torch", "cupy": "cupy", "jax": "jax"}


def python_host(solve: Callable[..., Any]) -> type[Variant]:
    return type("Host", (PythonSolve,), {"solve": staticmethod(solve)})


class PythonSolve(Solve):
    solve: Callable[..., Any]

    def setup(self) -> None:
        backend = self.device.spec.backend
        self._arrays = ARRAYS[backend](self.device)
        self._packages = _packages_used(self.solve)
        if "triton" in self._packages and backend != "numpy" and not self._arrays.on_gpu:
            raise Unsupported("Triton needs a GPU; run on a machine where nvidia-smi lists one")
        if backend.startswith("jax"):
            layouts = (*self._input_layout.values(), *self._output_layout.values())
            if self.device.spec.precision == "fp64" or any(np.dtype(dtype).itemsize == 8 for _, dtype in layouts):
                sys.modules["jax"].config.update("jax_enable_x64", True)
        self._positional, self._named = self._parameters()
        asked = {parameter: self.roles[parameter] for parameter in (*self._positional, *self._named)}
        self._filled = [name for role, name in asked.values() if role == "output"]
        if self._filled and not self._arrays.mutable:
            raise VariantError(f"{self._place}: JAX's arrays cannot be filled; return {self._filled[0]!r} instead")
        for name in self._output_layout:
            self.output(name, self.declared_type("output", name))
        for role, name in asked.values():
            if role == "input":
                self.input(name, dtype=self.declared_type(role, name))
        self._asked, self._arguments = asked, self._look_up(asked)

    def compute(self) -> None:
        arguments = self._arguments if self._arrays.mutable else self._look_up(self._asked)
        positional = [arguments[name] for name in self._positional]
        try:
            returned = self.solve(*positional, **{name: arguments[name] for name in self._named})
        except (TypeError, AttributeError, ValueError) as error:
            if self._advice:
                raise VariantError(f"{self._place}: {type(error).__name__}: {error}{self._advice}") from error
            raise
        if len(self._filled) < len(self.outputs):
            for name, result in self._results(returned).items():
                self._take(name, result)

    def _parameters(self) -> tuple[list[str], list[str]]:
        """Those to pass by position and by name. `*args` and `**kwargs` take the inputs that have no parameter."""
        try:
            parameters = list(inspect.signature(self.solve).parameters.values())
        except ValueError:  # a built-in function
            return list(self._input_layout), []
        single = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        for one in single:
            if one.name not in self.roles and one.default is one.empty:
                raise self.unknown(one.name, self._place)
        known = [one for one in single if one.name in self.roles]
        rest = [name for name in self._input_layout if name not in {one.name for one in known}]
        kinds = {one.kind for one in parameters}
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            positional = [one.name for one in known if one.kind != one.KEYWORD_ONLY] + rest
            return positional, [one.name for one in known if one.kind == one.KEYWORD_ONLY]
        named = [one.name for one in known if one.kind != one.POSITIONAL_ONLY]
        positional = [one.name for one in known if one.kind == one.POSITIONAL_ONLY]
        return positional, named + rest if inspect.Parameter.VAR_KEYWORD in kinds else named

    def _look_up(self, asked: Mapping[str, tuple[Role, str]]) -> dict[str, Any]:
        buffers = {"input": self.inputs, "output": self.outputs}
        return {
            parameter: getattr(self.shape, name) if role == "field" else self._arrays.view(buffers[role][name])
            for parameter, (role, name) in asked.items()
        }

    def _results(self, returned: Any) -> dict[str, Any]:
        names = [name for name in self.outputs if name not in self._filled]
        if isinstance(returned, Mapping):
            if all(name in returned for name in names):
                return {name: returned[name] for name in names}
        elif isinstance(returned, tuple | list) and len(returned) == len(names):
            return dict(zip(names, returned, strict=True))
        elif returned is not None and len(names) == 1:
            return {names[0]: returned}
        given = f"the keys {', '.join(map(str, returned))}" if isinstance(returned, Mapping) else _kind(returned)
        wanted = repr(names[0]) if len(names) == 1 else f"a dict or a tuple of {', '.join(names)}"
        raise VariantError(f"{self._place}: solve returned {given}; return {wanted}, or fill parameters so named")

    def _take(self, name: str, result: Any) -> None:
        buffer, array = self.outputs[name], self._arrays.accept(result)
        if array is None:
            raise VariantError(
                f"{self._place}: solve returned {_kind(result)} for {name!r}, "
                f"not an array of {self._arrays.title}{self._advice}"
            )
        dtype, shape = self._arrays.dtype(array), tuple(array.shape)
        if shape != buffer.shape or (dtype != buffer.dtype and _family(dtype) != _family(buffer.dtype)):
            raise VariantError(
                f"{self._place}: solve returned {dtype} {shape} for {name!r}, which is {buffer.dtype} {buffer.shape}"
            )
        if dtype != buffer.dtype:  # The check judges the values, so a conversion would only cost time.
            self.device.buffers.remove(buffer)
            buffer.free()
            buffer = self.output(name, dtype)
        self._arrays.adopt(buffer, array)

    @property
    def _place(self) -> str:
        code = getattr(inspect.unwrap(self.solve), "__code__", None)
        return f"{Path(code.co_filename).name}, line {code.co_firstlineno}" if code else self.device.spec.name

    @property
    def _advice(self) -> str:
        """For a `solve` that seems written for another library than it was given."""
        wanted = sorted({BACKEND_OF_PACKAGE[name] for name in self._packages})
        if not wanted or self.device.spec.backend != "numpy":
            return ""
        return f'; solve was given NumPy arrays: for others, pass --backend {wanted[0]} or set backend = "{wanted[0]}"'


def _packages_used(solve: Callable[..., Any]) -> set[str]:
    """The array libraries of the globals that `solve` names."""
    function = inspect.unwrap(solve)
    names = function.__code__.co_names if hasattr(function, "__code__") else ()
    values = [function.__globals__.get(name) for name in names]
    modules = {value.__name__ if inspect.ismodule(value) else type(value).__module__ for value in values}
    return {module.partition(".")[0] for module in modules} & BACKEND_OF_PACKAGE.keys()


def _family(dtype: np.dtype) -> str:
    return "real" if is_floating(dtype) else "whole" if dtype.kind in "biu" else dtype.kind


def _kind(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__module__}.{type(value).__name__}".replace("builtins.", "")
