"""Which variants and cases the config and the targets choose."""

from collections.abc import Iterable, Sequence

from kernel_ladder.errors import InputError, choose
from kernel_ladder.spec.cases import Case, list_cases, workload_names
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

SECTIONS = ("parameters", "sweeps")


def target_names(spec: VariantSpec) -> list[str]:
    return [name.casefold() for name in (spec.workload, spec.name, f"{spec.workload}_{spec.name}")]


def named_by(targets: Iterable[str], specs: Sequence[VariantSpec]) -> list[VariantSpec]:
    wanted = {target.casefold() for target in targets}
    return [spec for spec in specs if wanted.intersection(target_names(spec))]


def chosen_workloads(config: Config) -> list[str]:
    return [choose("workload", name, workload_names(config)) for name in config["workloads"]] or workload_names(config)


def chosen_variants(config: Config, specs: Sequence[VariantSpec]) -> list[VariantSpec]:
    workloads = chosen_workloads(config)
    offered = [spec for spec in specs if spec.workload in workloads]
    names = [choose("variant", name, {spec.name for spec in offered}).casefold() for name in config["variants"]]
    return [spec for spec in offered if not names or spec.name.casefold() in names]


def chosen_cases(config: Config) -> set[str]:
    """The names of the cases, and of the points of sweeps, that `cases` selects."""
    workloads = chosen_workloads(config)
    cases = [case for section in SECTIONS for workload in workloads for case in list_cases(config, workload, section)]
    names = {choose("case", name, {_family(case) for case in cases}) for name in config["cases"]}
    return {case.name for case in cases if not names or _family(case) in names}


def swept_variants(config: Config, specs: Sequence[VariantSpec]) -> list[VariantSpec]:
    """Those that `sweep_variants` lists."""
    found = []
    for workload, names in config["sweep_variants"].items():
        offered = {spec.name: spec for spec in specs if spec.workload == workload}
        try:
            found += [offered[choose(f"{workload} variant", name, offered)] for name in names]
        except InputError as error:
            raise InputError(f"sweep_variants: {error}") from None
    return found


def _family(case: Case) -> str:
    return case.sweep["name"] if case.sweep else case.name
