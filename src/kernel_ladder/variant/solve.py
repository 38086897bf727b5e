"""From a variant's code to the class that the harness drives: its own `Host`, or one that calls its `solve`."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np

from kernel_ladder.arrays import Layout
from kernel_ladder.backends import BACKENDS
from kernel_ladder.backends.c import Strides
from kernel_ladder.backends.extras import require_extra
from kernel_ladder.backends.signature import Parameter, holds
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.files import import_file
from kernel_ladder.paths import KERNELS
from kernel_ladder.problems import problem_format
from kernel_ladder.variant import Variant
from kernel_ladder.variant.spec import VariantSpec, packages_named
from kernel_ladder.workload import as_plain
from kernel_ladder.workload.gradients import PREFIX, SETTING, add_gradients, as_leaf
from kernel_ladder.workload.precision import PRECISIONS, is_floating, precision_of, storage_type

ParameterRole = Literal["input", "output", "field", "strides"]
OPTIONAL_PACKAGES = {"torch": "PyTorch", "triton": "Triton", "cupy": "CuPy", "jax": "JAX", "pycuda": "PyCUDA"}
BACKEND_OF_PACKAGE = {"torch": "torch", "triton": "torch", "cupy": "cupy", "jax": "jax"}


class Solve(Variant):
    @property
    def roles(self) -> dict[str, tuple[ParameterRole, str]]:
        """Each parameter that `solve` may have, with its role and its name in the workload."""
        roles: dict[str, tuple[ParameterRole, str]] = {name: ("input", name) for name in self._input_layout}
        roles |= {output_parameter(name, self._input_layout): ("output", name) for name in self._output_layout}
        roles |= {name: ("field", name) for name in vars(self.shape) if name not in roles}
        return roles | {f"{name}_strides": ("strides", name) for name in self.strides}

    def can_update(self, name: str) -> bool:
        """Whether an output can be written in the memory of the input that has its name."""
        given, wanted = self._input_layout.get(name), self._output_layout.get(name)
        return bool(given and wanted and (tuple(given[0]), given[1]) == (tuple(wanted[0]), wanted[1]))

    def own_type(self, role: ParameterRole, name: str) -> np.dtype:
        return np.dtype((self._input_layout if role == "input" else self._output_layout)[name][1])

    def declared_type(self, role: ParameterRole, name: str) -> np.dtype:
        """The workload's own type, unless the variant declares another precision than the workload's."""
        inputs, outputs = ([dtype for _, dtype in one.values()] for one in (self._input_layout, self._output_layout))
        own, precision = self.own_type(role, name), self.device.spec.precision
        is_usual = precision in (precision_of(*inputs), precision_of(*inputs, *outputs))
        is_kept = is_usual or (own.itemsize == 1 and precision == "bf16")  # the class of 8-bit operands' results
        return own if is_kept else storage_type(precision, own, role == "output")

    def buffer(self, role: ParameterRole, name: str, dtype: np.dtype) -> Any:
        return self.input(name, dtype=dtype) if role == "input" else self.output(name, dtype)

    def unknown(self, parameter: str, place: str) -> VariantError:
        close = get_close_matches(parameter.casefold(), self.roles, n=1)
        offered = (
            f"{kind}s: {', '.join(name for name, (role, _) in self.roles.items() if role == kind) or 'none'}"
            for kind in ("input", "output", "field")
        )
        return VariantError(
            f"{place}: solve's parameter {parameter!r} is none of the workload's names"
            f"{f' (did you mean {close[0]!r}?)' if close else ''}; {'; '.join(offered)}"
        )


class CompiledSolve(Solve):
    _in_place: Collection[str] = ()

    def setup(self) -> None:
        solve = self.device.kernel("solve")
        self._place, parameters = solve.signature.place, solve.signature.parameters
        for parameter in parameters:
            if parameter.name not in self.roles:
                raise self.unknown(parameter.name or parameter.text, self._place)
        names = {parameter.name for parameter in parameters}
        writable = {one.name for one in parameters if one.pointer and not one.text.startswith("const ")}
        self._in_place = set()
        for parameter_name, (role, name) in self.roles.items():
            if role == "output" and parameter_name not in names:
                if not (name in writable and self.can_update(name)):
                    other = f", nor a pointer {name} that it may write to" if self.can_update(name) else ""
                    raise VariantError(
                        f"{self._place}: solve has no parameter for the output {parameter_name!r}{other}"
                    )
                self._in_place.add(name)
        arguments = [self._argument(parameter, *self.roles[parameter.name]) for parameter in parameters]
        solve.may_decline()
        try:
            self._call: Callable[[], None] = solve.bind(*arguments)
        except VariantError as error:
            raise VariantError(f"{self._place}: {error}") from None

    def compute(self) -> None:
        self._call()

    def _argument(self, parameter: Parameter, role: ParameterRole, name: str) -> Any:
        if role == "field":
            return as_plain(getattr(self.shape, name))
        if role == "strides":
            return Strides(self.strides[name])
        own = self.own_type(role, name)
        if parameter.pointer:
            dtype = self._element_type(parameter, role, name)
            return self.in_place(name, dtype) if name in self._in_place else self.buffer(role, name, dtype)
        if role == "output" or self._input_layout[name][0]:
            raise VariantError(f"{self._place}: `{parameter.text}` must be a pointer, as the {role} {name!r} is memory")
        if parameter.dtype is None or not np.can_cast(own, parameter.dtype, "same_kind"):
            raise VariantError(f"{self._place}: `{parameter.text}` cannot take the input {name!r}, which is {own}")
        # A scalar by value changes with the inputs, so it is read at each call.
        buffer = self.input(name)
        return lambda: buffer.host.item()

    def _element_type(self, parameter: Parameter, role: ParameterRole, name: str) -> np.dtype:
        own = self.own_type(role, name)
        offered = self.declared_type(role, name), own, storage_type(self.device.spec.precision, own, role == "output")
        for dtype in offered:
            if holds(parameter, dtype):
                return dtype
        classes = (one.name for one in PRECISIONS.values() if one.dtype == str(parameter.dtype))
        precision = next(classes, None) if is_floating(own) else None
        remedy = f'; to have it as {parameter.dtype}, set precision = "{precision}" or pass --precision {precision}'
        raise VariantError(
            f"{self._place}: `{parameter.text}` cannot point to the {role} {name!r}, "
            f"which is {' or '.join(dict.fromkeys(map(str, offered)))}{remedy if precision else ''}"
        )


def python_host(solve: Callable[..., Any]) -> type[Variant]:
    return type("Host", (PythonSolve,), {"solve": staticmethod(solve)})


class PythonSolve(Solve):
    solve: Callable[..., Any]

    def setup(self) -> None:
        backend = self.device.spec.backend
        self._arrays = self.device.library
        self._packages = packages_named(self.solve) & BACKEND_OF_PACKAGE.keys()
        if "triton" in self._packages and backend != "numpy" and self.device.kind == "cpu":
            raise Unsupported("Triton needs a GPU; run on a machine where nvidia-smi lists one", "no_gpu")
        if backend.startswith("jax"):
            layouts = (*self._input_layout.values(), *self._output_layout.values())
            if self.device.spec.precision == "fp64" or any(np.dtype(dtype).itemsize == 8 for _, dtype in layouts):
                sys.modules["jax"].config.update("jax_enable_x64", True)
        self._positional, self._named = self._parameters()
        if unseen := [name for name in self.device.spec.tune if name not in self._defines]:
            raise VariantError(f"{self._place}: [tune] lists {unseen[0]}, so solve needs a parameter of that name")
        asked = {parameter: self.roles[parameter] for parameter in (*self._positional, *self._named)}
        self._filled = [name for role, name in asked.values() if role == "output"]
        if self._filled and not self._arrays.mutable:
            raise VariantError(f"{self._place}: JAX's arrays cannot be filled; return {self._filled[0]!r} instead")
        taken = [name for role, name in asked.values() if role == "input"]
        self._by_autograd = bool(self._upstream) and not {*self._upstream} & {*taken}
        if self._by_autograd and BACKENDS[backend].library != "torch":
            raise VariantError(
                f"{self._place}: for gradients, solve must take {self._upstream[0]} and return them, "
                'or be differentiated by PyTorch, with backend = "torch"'
            )
        for name in taken + self._upstream * self._by_autograd:
            is_update = self.can_update(name) and name not in self._filled and not self._by_autograd
            (self.in_place if is_update else self.input)(name, dtype=self.declared_type("input", name))
        for name in self._output_layout:
            if name not in self.updated:
                self.output(name, self.declared_type("output", name))
        self._apart: dict[str, Any] = {}  # for a new array that it returns in place of an updated one
        self._asked, self._arguments = asked, self._look_up(asked)

    def compute(self) -> None:
        arguments = self._arguments if self._arrays.mutable else self._look_up(self._asked)
        try:
            returned = self._with_gradients(arguments) if self._by_autograd else self._call(arguments)
        except (TypeError, AttributeError, ValueError) as error:
            if self._advice:
                raise VariantError(f"{self._place}: {type(error).__name__}: {error}{self._advice}") from error
            raise
        if len(self._filled) < len(self.outputs):
            results = self._results(returned, [name for name in self._output_layout if name not in self._filled])
            for name, buffer in self.updated.items():
                if results.get(name) is None or results[name] is arguments[name]:
                    self.outputs[name], results[name] = buffer, None
                else:
                    self.outputs[name] = self._apart.get(name) or self.output(name, buffer.dtype)
                    self._take(name, results.pop(name))
                    self._apart[name] = self.outputs[name]
            for name in results.keys() - self.updated.keys():
                self._take(name, results[name])

    def _call(self, arguments: Mapping[str, Any]) -> Any:
        named = {name: arguments[name] for name in self._named}
        return self.solve(*(arguments[name] for name in self._positional), **named, **self._defines)

    def _with_gradients(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        torch = self._arrays.torch
        leaves = {name: as_leaf(arguments[name]) for name in arguments if PREFIX + name in self._output_layout}
        forward = [name for name in self._output_layout if not name.startswith(PREFIX)]
        upstream = {name: self._arrays.argument(self.inputs[name]) for name in self._upstream}
        with torch.enable_grad():
            returned = self._call({**arguments, **leaves})
            results = returned if isinstance(returned, Mapping) else self._results(returned, forward)
            return add_gradients(results, leaves, upstream)

    @property
    def _upstream(self) -> list[str]:
        """The inputs that hold the outputs' gradients, where the case asks for the backward pass."""
        names = (PREFIX + name for name in self._output_layout if getattr(self.shape, SETTING, False))
        return [name for name in names if name in self._input_layout]

    def _parameters(self) -> tuple[list[str], list[str]]:
        """Those to pass by position and by name. `*args` and `**kwargs` take the inputs that have no parameter."""
        self._defines: dict[str, Any] = {}
        try:
            parameters = list(inspect.signature(self.solve).parameters.values())
        except ValueError:  # a built-in function
            return list(self._input_layout), []
        single = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        defines = {name: values[0] for name, values in self.device.spec.tune.items()} | dict(self.defines)
        for one in single:
            if one.name in defines and one.name not in self.roles:
                self._defines[one.name] = defines[one.name]
            elif one.name not in self.roles and one.default is one.empty:
                raise self.unknown(one.name, self._place)
        known = [one for one in single if one.name in self.roles]
        rest = [name for name in self._input_layout if name not in {*self._upstream, *(one.name for one in known)}]
        kinds = {one.kind for one in parameters}
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            positional = [one.name for one in known if one.kind != one.KEYWORD_ONLY] + rest
            return positional, [one.name for one in known if one.kind == one.KEYWORD_ONLY]
        named = [one.name for one in known if one.kind != one.POSITIONAL_ONLY]
        positional = [one.name for one in known if one.kind == one.POSITIONAL_ONLY]
        return positional, named + rest if inspect.Parameter.VAR_KEYWORD in kinds else named

    def _look_up(self, asked: Mapping[str, tuple[ParameterRole, str]]) -> dict[str, Any]:
        buffers = {"input": self.inputs | self.updated, "output": self.outputs}
        plain = {"field": vars(self.shape), "strides": self.strides}
        return {
            parameter: plain[role][name] if role in plain else self._arrays.argument(buffers[role][name])
            for parameter, (role, name) in asked.items()
        }

    def _results(self, returned: Any, names: list[str]) -> dict[str, Any]:
        """The returned arrays by name. One that `solve` updates in place need not be among them."""
        others = [name for name in names if name not in self.updated]
        if isinstance(returned, Mapping):
            if all(name in returned for name in others):
                return {name: returned[name] for name in names if name in returned}
        else:
            values = [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]
            for listed in (names, others):
                if len(values) == len(listed):
                    return dict(zip(listed, values, strict=True))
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
        self._arrays.adopt(buffer, self._arrays.own_copy(buffer, array))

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


def _family(dtype: np.dtype) -> str:
    return "integer" if dtype.kind in "biu" else "real" if is_floating(dtype) and dtype.kind != "c" else dtype.kind


def _kind(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__module__}.{type(value).__name__}".replace("builtins.", "")


def load_host(spec: VariantSpec) -> type[Variant]:
    """The variant's own `Host`, or one that calls its `solve`."""
    if spec.function is not None:
        return python_host(spec.function)
    if spec.problem and (problems := problem_format(spec.problem)):
        return problems.host_for(spec)  # type: ignore[no-any-return,unused-ignore]
    if spec.host_file is None:
        return CompiledSolve
    module = _import(spec.host_file, spec.folder)
    host = getattr(module, "Host", None)
    if isinstance(host, type) and issubclass(host, Variant):
        return host
    if callable(getattr(module, "solve", None)):
        return python_host(module.solve)
    raise VariantError(f"{spec.host_file.name} must define `class Host(Variant)` or a function `solve`")


def _import(file: Path, folder: Path) -> ModuleType:
    """A user's file may import modules from `folder`."""
    sys.path += [] if file.is_relative_to(KERNELS) else [str(folder)]
    try:
        return import_file("variant_host", file)
    except ModuleNotFoundError as error:
        if error.name in OPTIONAL_PACKAGES:
            require_extra(error.name, OPTIONAL_PACKAGES[error.name], error.name.replace("pycuda", "cuda"))
        raise


def output_parameter(name: str, inputs: Layout) -> str:
    """What `solve` calls an output."""
    return f"{name}_out" if name in inputs else name
