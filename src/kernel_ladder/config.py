"""The config: one typed model, filled from the shipped defaults and a user's changes. `load_config` is public.

`python -m kernel_ladder.config` prints the model as workflow/schemas/config.schema.yaml.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

from annotated_types import Ge, Gt, Interval, Le, MinLen, MultipleOf

from kernel_ladder.errors import InputError, choose
from kernel_ladder.paths import ROOT

# The text in each type finishes the sentence "KEY must be …".
Text = Annotated[str, MinLen(1)]
Names = Annotated[list[Text], "a list of names"]
Switch = Annotated[bool, "true or false"]
Fraction = Annotated[float, Interval(gt=0, lt=1), "a number between 0 and 1"]
Seconds = Annotated[float, Gt(0), Le(1e6), "a number of seconds, above 0 and up to 1,000,000"]
Folder = Annotated[Text, "a folder"]
MaybeText = Annotated[str | None, "text or null"]
Cases = Annotated[dict[str, dict[str, dict[str, Any] | None]], "nested as {workload: {case: {parameter: value}}}"]
Variants = Annotated[dict[str, list[Text]], "nested as {workload: [variant, …]}"]
CachePart = Literal["builds", "references", "results", "libraries"]
BY_WORKLOAD = ("parameters", "sweeps", "sweep_variants", "shapes", "shape_variants")


@dataclass(frozen=True)
class DeviceConfig:
    """All that a worker learns of the config. The seed, above all, stays with the parent."""

    cache_dir: Folder
    guard_bytes: Annotated[int, Ge(0), Le(1 << 24), MultipleOf(256), "a multiple of 256, from 0 to 16777216"]
    cpu_threads: Annotated[Annotated[int, Ge(1), Le(4096)] | None, "a whole number from 1 to 4096, or null"]
    build_capability: Annotated[str | None, "a capability such as 7.5, or null"]
    emulate: Annotated[bool | Literal["auto"], "auto, true or false"]
    opencl_devices: Names
    openacc_builds: MaybeText
    fpga_board: MaybeText
    fpga_binary: MaybeText

    def cache(self, part: CachePart) -> Path:
        return Path(self.cache_dir).resolve() / part


@dataclass(frozen=True)
class Config(DeviceConfig, Mapping[str, Any]):
    """config/README.md explains each key. It is a mapping too, as Snakemake's own config is."""

    workloads: Names
    variants: Names
    cases: Names
    kernel_dirs: Annotated[list[Text], "a list of folders"]
    require_gpu: Switch

    dataset: Annotated[Text, "a dataset's name, a folder or a file"]
    dataset_split: MaybeText
    csv_layout: Annotated[Literal["rows", "flat"], "rows or flat"]
    label_column: Annotated[int | str | None, "a column's name or number"]
    pixel_max: Annotated[Annotated[float, Gt(0), Le(1e300)] | None, "a number above 0, or null"]
    test_fraction: Fraction
    seed: Annotated[int, Ge(0), "a whole number, 0 or more"]
    force_download: Switch
    download_timeout: Seconds
    mirrors: Annotated[list[Text] | dict[str, list[Text] | str], "a list of URLs, or such a list for each dataset"]

    time_budget_s: Seconds
    target_interval: Fraction
    pass_budget_s: Seconds
    time_limit_s: Seconds
    exclusive: Switch
    tolerated_load: Annotated[Annotated[float, Ge(0), Le(1e6)] | None, "a number of cores, or null"]
    tuning_dir: Folder

    jobs: Annotated[Annotated[int, Ge(1), Le(4096)] | None, "a whole number from 1 to 4096, or null"]
    gpus: Annotated[list[Annotated[int, Ge(0)]], "a list of GPUs' numbers, from 0"]
    sandbox: Annotated[bool | None, "true, false or auto"]
    memory_limit_mb: Annotated[float, Gt(0), Le(1e9), "a number of megabytes, above 0"]

    parameters: Cases
    sweeps: Cases
    sweep_variants: Variants
    shapes: Cases
    shape_variants: Variants

    def for_worker(self) -> DeviceConfig:
        return DeviceConfig(**{key.name: self[key.name] for key in fields(DeviceConfig)})

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


def load_config(*changes: Mapping[str, Any], workloads: Iterable[str] = ()) -> Config:
    """The defaults with each of `changes` applied in turn. A value may still be text, as a command line gives it.

    `workloads` are those that the changes may speak of, beside the shipped ones and those in `kernel_dirs`.
    """
    from kernel_ladder.workload.ladders import list_ladders

    values = read_config_file(ROOT / "config" / "config.yaml")
    for change in changes:
        for spelt, value in change.items():
            key = choose("config key", str(spelt), values)
            values = merged(values, {key: _checked(key, value)})
    if any(values[key] for key in BY_WORKLOAD):
        known = [*list_ladders(Config(**values)), *workloads]
        for key in BY_WORKLOAD:
            values[key] = {choose(f"workload in {key}", name, known): value for name, value in values[key].items()}
    return Config(**values)


def read_config_file(path: Path) -> dict[str, Any]:
    from kernel_ladder.documents import odd_space_hint, read_yaml

    content = read_yaml(path)
    hint = odd_space_hint(path.read_text(encoding="utf-8", errors="replace"))
    if not isinstance(content, dict | None):
        raise InputError(f"{path}: expected lines such as `variants: [cpu, naive]`{hint}")
    if hint and not all(str(key).isidentifier() for key in content or {}):
        raise InputError(f"{path}: a key cannot be read{hint}")
    return content or {}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, in any letter case. Any other value replaces the one before it."""
    result = dict(base)
    for spelt, value in changes.items():
        key = next((key for key in result if key.casefold() == str(spelt).casefold()), str(spelt))
        if isinstance(value, Mapping):
            value = merged(result[key] if isinstance(result.get(key), Mapping) else {}, value)
        result[key] = value
    return result


def split_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Turn KEY=VALUE words into a mapping whose values are still text."""
    result = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"expected KEY=VALUE, got {assignment!r}")
        result[key.strip()] = value
    return result


def _checked(key: str, value: Any) -> Any:
    # Imported here, since every worker imports this module and none checks a config.
    from pydantic import ValidationError

    from kernel_ladder.documents import typed

    hint = next(one.type for one in fields(Config) if one.name == key)
    try:
        return typed(key, hint, value)
    except ValidationError as error:
        first = error.errors()[0]
        is_nested = key in BY_WORKLOAD and first["loc"]
        found = (
            f"; {'.'.join([key, *map(str, first['loc'])])} has {first['input']!r}" if is_nested else f", not {value!r}"
        )
        raise InputError(f"config key {key} must be {get_args(hint)[-1]}{found}") from None


def schema() -> dict[str, Any]:
    from pydantic import TypeAdapter

    properties = {
        key.name: {"description": get_args(key.type)[-1], **TypeAdapter(cast(Any, key.type)).json_schema()}
        for key in fields(Config)
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "additionalProperties": False,
        "properties": properties,
    }


if __name__ == "__main__":
    import yaml

    print("# Made by: python -m kernel_ladder.config")
    print(yaml.safe_dump(schema(), sort_keys=False, allow_unicode=True, default_flow_style=None, width=120), end="")
