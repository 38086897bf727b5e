"""Cases: named sets of a workload's parameters, typed by the workload's `Parameters` class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from kernel_ladder.errors import InputError, choose
from kernel_ladder.spec.config import Config
from kernel_ladder.workloads import Problem, problem_class


@dataclass(frozen=True)
class Case:
    workload: str
    name: str
    parameters: dict[str, Any]
    # For one point of a sweep: {"name", "parameter", "value"}.
    sweep: dict[str, Any] | None = None

    def changed(self, changes: Mapping[str, Any]) -> "Case":
        return replace(self, parameters={**self.parameters, **_typed(self.workload, changes)})

    def problem(self, config: Config) -> Problem:
        kind = problem_class(self.workload)
        missing = sorted(set(_hints(self.workload)) - set(self.parameters))
        if missing:
            raise InputError(f"case {self.name!r} of {self.workload} sets no {', '.join(missing)}")
        return kind(kind.Parameters(**self.parameters), config)


def workload_names(config: Config) -> list[str]:
    return list(config["parameters"])


def list_cases(config: Config, workload: str, section: str = "parameters") -> list[Case]:
    """The workload's cases, or with section="sweeps" its sweeps, with one Case for each point."""
    defaults = config["parameters"][workload].get("defaults", {})
    cases = []
    for name, own in config[section].get(workload, {}).items():
        if name != "defaults":
            cases += _points(workload, name, {**defaults, **(own or {})})
    return cases


def find_case(config: Config, workload: str, name: str | None = None) -> Case:
    """The named case, or the workload's first."""
    cases = {case.name: case for case in list_cases(config, workload)}
    return cases[choose(f"{workload} case", name, cases)] if name else next(iter(cases.values()))


def _points(workload: str, name: str, values: Mapping[str, Any]) -> list[Case]:
    hints = _hints(workload)
    values = {choose(f"{workload} parameter", key, hints): value for key, value in values.items()}
    swept = {key: value for key, value in values.items() if _lists_several(hints[key], value)}
    if not swept:
        return [Case(workload, name, _typed(workload, values))]
    if len({len(value) for value in swept.values()}) > 1:
        raise InputError(f"case {name!r}: the lists for {', '.join(swept)} must have the same length")
    axis = next(iter(swept))
    points = []
    for point in zip(*swept.values(), strict=True):
        parameters = _typed(workload, {**values, **dict(zip(swept, point, strict=True))})
        sweep = {"name": name, "parameter": axis, "value": parameters[axis]}
        points.append(Case(workload, f"{name}[{axis}={parameters[axis]}]", parameters, sweep))
    if len({point.name for point in points}) < len(points):
        raise InputError(f"case {name!r} lists a value of {axis} twice")
    return points


def _lists_several(hint: Any, value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return isinstance(value[0], list) or get_origin(hint) is not tuple


def _hints(workload: str) -> dict[str, Any]:
    return get_type_hints(problem_class(workload).Parameters)


def _typed(workload: str, values: Mapping[str, Any]) -> dict[str, Any]:
    hints = _hints(workload)
    typed = {}
    for spelt, value in values.items():
        key = choose(f"{workload} parameter", spelt, hints)
        try:
            typed[key] = _convert(key, hints[key], value)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{workload} parameter {key} must be {_describe(hints[key])}, not {value!r}") from None
    return typed


def _convert(key: str, hint: Any, value: Any) -> Any:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        if NoneType in options and str(value).strip().lower() in ("none", "null", "auto", ""):
            return None
        return _convert(key, options[0], value)
    if origin is Literal:
        return choose(key, str(value), options)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else str(value).strip("[]() ").replace("-", ",").split(",")
        return tuple(_convert(key, options[0], item) for item in items)
    if value is None or isinstance(value, bool | list | dict):
        raise TypeError
    if hint is int:
        number = float(value)
        if number != int(number):
            raise ValueError
        return int(number)
    return hint(value)


def _describe(hint: Any) -> str:
    if get_origin(hint) is tuple:
        return f"a list, each item {_describe(get_args(hint)[0])}"
    if get_args(hint):
        return _describe(get_args(hint)[0])
    return {int: "a whole number", float: "a number"}.get(hint, "text")
