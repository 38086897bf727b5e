"""Cases: named sets of a workload's parameters. The workload declares them, and the config may change them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast, get_origin, get_type_hints

from kernel_ladder.config import Config, merged
from kernel_ladder.documents import describe_type, typed
from kernel_ladder.errors import InputError, blamed_on, choose
from kernel_ladder.files import content_key
from kernel_ladder.paths import portable
from kernel_ladder.workload import Workload, as_plain, call_reference, field_values, fields_of, make_inputs
from kernel_ladder.workload.gradients import SETTING, Backward, with_gradients
from kernel_ladder.workload.ladders import Ladder, find_ladder
from kernel_ladder.workload.precision import PRECISIONS, precision_of
from kernel_ladder.workload.sizes import awkward_instances, fields_for, is_array_file

# Each section of the config, with the workload's attribute that it changes, and the key that lists its variants.
SECTIONS = {
    "parameters": ("cases", None),
    "sweeps": ("sweeps", "sweep_variants"),
    "shapes": ("shapes", "shape_variants"),
}
NOT_FIELDS = ("cases", "check", "checkpoints", "files", "inputs", "reference", "rng", "score", "shapes", "stored")


@dataclass(frozen=True)
class Case:
    ladder: Ladder = field(repr=False)
    name: str
    # The workload's fields, and for any input that a user supplies, the path of its .npy file.
    parameters: dict[str, Any]
    # For one point of a sweep: {"name", "parameter", "value"}.
    sweep: dict[str, Any] | None = None

    @classmethod
    def of(cls, workload: Workload) -> "Case":
        """Named as the declared case that it equals, if there is one."""
        if isinstance(workload, Backward):
            return cls.of(workload.forward_kind(**field_values(workload))).changed({SETTING: True})
        ladder, values = Ladder.of(type(workload)), field_values(workload)
        equal = (name for name, own in workload.cases.items() if {**_defaults(ladder), **own} == values)
        return cls(ladder, next(equal, "custom"), values)

    @property
    def workload(self) -> str:
        return self.ladder.name

    @property
    def key(self) -> str:
        """The same for cases that ask the same of the same workload."""
        code = portable(self.ladder.path) if self.ladder.path else id(self.ladder.kind)
        return content_key(code, self.ladder.kind.__name__, self.name, self.parameters, self.sweep)

    @property
    def family(self) -> str:
        """Its name, which the points of a sweep share."""
        return str(self.sweep["name"]) if self.sweep else self.name

    @property
    def array_files(self) -> dict[str, Path]:
        others = {*_hints(self.ladder), SETTING}
        return {name: Path(value).expanduser() for name, value in self.parameters.items() if name not in others}

    @cached_property
    def precision(self) -> str:
        """The class that the workload states, or else that of this case's inputs, as seen at a small size."""
        if self.ladder.kind.precision:
            return choose("precision", str(self.ladder.kind.precision), PRECISIONS)
        whole = self.instance()
        workload = next(awkward_instances(whole), whole)
        with blamed_on(self.ladder.kind.__name__):
            inputs = make_inputs(workload)
            found = precision_of(*(array.dtype for array in inputs.values()))
            if found == "exact":  # Whole numbers in, and perhaps fractions out.
                answer = call_reference(workload, inputs, None)
                return "exact" if precision_of(*(array.dtype for array in answer.values())) == "exact" else "fp32"
        return found

    def changed(self, changes: Mapping[str, Any]) -> "Case":
        """A user's arrays set the fields that give their sizes, unless `changes` does."""
        values = _typed(self.ladder, changes)
        case = replace(self, parameters={**self.parameters, **values})
        if not case.array_files:
            return case
        sizes = fields_for(case.instance(), case.array_files)
        return replace(case, parameters={**case.parameters, **sizes, **values})

    def instance(self) -> Workload:
        hints = _hints(self.ladder)
        if missing := sorted(set(hints) - set(self.parameters)):
            raise InputError(f"case {self.name!r} of {self.workload} sets no {', '.join(missing)}")
        try:
            with blamed_on(self.ladder.kind.__name__):
                made = self.ladder.kind(**{name: self.parameters[name] for name in hints})
                return with_gradients(made) if self.parameters.get(SETTING) and SETTING not in hints else made
        except InputError as error:
            raise InputError(f"{self.workload}: {error}") from None


def list_cases(config: Config, workload: str | Path | Ladder, section: str = "parameters") -> list[Case]:
    """The workload's cases, or those of its `sweeps` or `shapes`, with one Case for each point."""
    ladder = find_ladder(config, workload)
    defaults = {**_defaults(ladder), **(config.parameters.get(ladder.name, {}).get("defaults") or {})}
    changes = {name: own or {} for name, own in config[section].get(ladder.name, {}).items()}
    cases = []
    for name, own in merged(_declared(ladder, SECTIONS[section][0]), changes).items():
        if name != "defaults":
            cases += _points(ladder, name, {**defaults, **own})
    return cases


def find_case(config: Config, workload: str | Path | Ladder, name: str | None = None) -> Case:
    """The named case, which may be one of the `shapes` target's, or the workload's first."""
    cases = list_cases(config, workload)
    if not name:
        return cases[0]
    known = {case.name: case for case in [*list_cases(config, workload, "shapes"), *cases]}
    return known[choose(f"{cases[0].workload} case", name, known)]


def selected_cases(config: Config, cases: Sequence[Case]) -> list[Case]:
    names = {name.strip().casefold() for name in config.cases}
    return [case for case in cases if not names or case.family.casefold() in names]


def section_variants(config: Config, workload: str | Path | Ladder, section: str) -> list[str]:
    """The names of the variants that the `sweeps` or the `shapes` target runs. An empty list means all."""
    ladder, key = find_ladder(config, workload), SECTIONS[section][1]
    return list(config[key].get(ladder.name, getattr(ladder.kind, key))) if key else []


def first_case(ladder: Ladder) -> Case:
    """As the workload declares it, whatever the config."""
    name, own = next(iter(_declared(ladder, "cases").items()))
    return _points(ladder, name, {**_defaults(ladder), **own})[0]


def _declared(ladder: Ladder, attribute: str) -> Mapping[str, Mapping[str, Any]]:
    table = getattr(ladder.kind, attribute, None)
    is_table = isinstance(table, Mapping) and all(isinstance(own, Mapping) for own in table.values())
    if not is_table or (attribute == "cases" and not set(table or ()) - {"defaults"}):
        example = '{"small": {"rows": 8}}'
        raise InputError(f"{ladder.kind.__name__}.{attribute} must be a dict such as {example}, not {table!r}")
    return table  # type: ignore[return-value]


def _points(ladder: Ladder, name: str, values: Mapping[str, Any]) -> list[Case]:
    hints = _hints(ladder)
    values = {_key(ladder, key, value): value for key, value in values.items()}
    swept = {key: value for key, value in values.items() if _lists_several(hints.get(key), value)}
    if not swept:
        return [Case(ladder, name, _typed(ladder, values)).changed({})]
    if len({len(value) for value in swept.values()}) > 1:
        raise InputError(f"case {name!r}: the lists for {', '.join(swept)} must have the same length")
    axis = next(iter(swept))
    points = []
    for point in zip(*swept.values(), strict=True):
        parameters = _typed(ladder, {**values, **dict(zip(swept, point, strict=True))})
        sweep = {"name": name, "parameter": axis, "value": parameters[axis]}
        points.append(Case(ladder, f"{name}[{axis}={parameters[axis]}]", parameters, sweep))
    if len({point.name for point in points}) < len(points):
        raise InputError(f"case {name!r} lists a value of {axis} twice")
    return points


def _lists_several(hint: Any, value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return isinstance(value[0], list) or (get_origin(hint) or hint) not in (tuple, list)


def _hints(ladder: Ladder) -> dict[str, Any]:
    return _hints_of(cast(Hashable, ladder.kind))


@cache
def _hints_of(kind: Any) -> dict[str, Any]:
    annotated = (str(hint) for hint in vars(kind).get("__annotations__", {}).values())
    if "__dataclass_fields__" not in vars(kind) and any("ClassVar" not in hint for hint in annotated):
        raise InputError(f"{kind.__name__} has fields, so write @dataclass(frozen=True) above it")
    if taken := [item.name for item in fields_of(kind) if item.name in NOT_FIELDS]:
        raise InputError(f"{kind.__name__} has a field {taken[0]!r}, a name that kernel_ladder.Workload uses itself")
    with blamed_on(kind.__name__):
        hints = get_type_hints(kind)
    return {item.name: hints[item.name] for item in fields_of(kind)}


def _defaults(ladder: Ladder) -> dict[str, Any]:
    found = {}
    for item in fields_of(ladder.kind):
        if item.default is not MISSING:
            found[item.name] = item.default
        elif item.default_factory is not MISSING:
            found[item.name] = item.default_factory()
    return found


def _key(ladder: Ladder, spelt: str, value: Any) -> str:
    hints = _hints(ladder)
    if spelt in (*hints, SETTING) or (is_array_file(value) and spelt.casefold() not in map(str.casefold, hints)):
        return spelt
    return choose(f"{ladder.name} parameter", spelt, hints)


def _typed(ladder: Ladder, values: Mapping[str, Any]) -> dict[str, Any]:
    hints, defaults, found = _hints(ladder), _defaults(ladder), {}
    for spelt, value in values.items():
        key = _key(ladder, spelt, value)
        default = defaults.get(key, MISSING)
        try:
            if key not in hints:
                found[key] = typed(key, bool, value) if key == SETTING else str(value)
            elif value is default or (isinstance(value, str) and value == as_plain(default)):
                found[key] = default  # which may be of any type
            else:
                found[key] = typed(key, hints[key], value)
        except ValueError:
            raise InputError(
                f"{ladder.name} parameter {key} must be {describe_type(hints.get(key, bool))}, not {value!r}"
            ) from None
    return found
