"""kernel-ladder tune"""

from itertools import product
from random import Random
from typing import Annotated, Any

import typer

from kernel_ladder.cli import options
from kernel_ladder.errors import InputError, LadderError
from kernel_ladder.measure.runner import Options, run_variant
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.spec.sources import source_hash
from kernel_ladder.spec.tuning import store_tuning
from kernel_ladder.spec.variants import VariantSpec, find_variant

Defines = dict[str, Any]


def command(
    workload: options.WorkloadName,
    variant: options.VariantName,
    case_name: options.CaseName = None,
    settings: options.Settings = None,
    most: Annotated[int, typer.Option(min=1, help="In a larger space, try this many at random.")] = 64,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Check and time the values in a variant's tune table, and store the fastest for this device."""
    config = options.command_config(changes, configfile)
    case = options.command_case(config, workload, case_name, settings)
    spec = find_variant(config, case.workload, variant)
    if not spec.tune:
        raise InputError(f"{spec.name} has nothing to tune: list values for its defines under [tune] in variant.toml")
    problem = case.problem(config)

    timed: dict[str, list[tuple[Defines, Timing]]] = {}
    for defines in candidates(spec, most, config["seed"]):
        for result in run_variant(
            spec, [case], config, Options(defines=defines, make_problem=lambda *_: problem)
        ).results:
            if not result.device:  # No value of any define would bring one.
                raise LadderError(result.reason)
            if result.compute:
                timed.setdefault(result.device, []).append((defines, result.compute))
            outcome = f"{result.compute.median_ms:.4g} ms" if result.compute else f"{result.status}: {result.reason}"
            print(f"{_spelt(defines)}: {outcome.splitlines()[0]}", flush=True)
    if not timed:
        raise LadderError("no candidate gave a checked result, so nothing was stored")

    for device, entries in timed.items():
        fastest = min((timing for _, timing in entries), key=lambda timing: timing.median_ms)
        # The variant's own values come first, and keep their place in a tie.
        defines, timing = (
            entries[0] if entries[0][1].ties_with(fastest) else next(e for e in entries if e[1] is fastest)
        )
        tried = [{"defines": values, "compute_ms": time.median_ms} for values, time in entries]
        path = store_tuning(spec, device, config, defines, case=case.name, source_sha256=source_hash(spec), tried=tried)
        print(f"Best on {device}: {_spelt(defines)}, {timing.median_ms:.4g} ms. Stored in {path}.")


def candidates(spec: VariantSpec, most: int, seed: int) -> list[Defines]:
    own = {name: spec.defines.get(name, values[0]) for name, values in spec.tune.items()}
    others = [dict(zip(spec.tune, values, strict=True)) for values in product(*spec.tune.values())]
    others = [defines for defines in others if defines != own]
    return [own, *(others if len(others) < most else Random(seed).sample(others, most - 1))]


def _spelt(defines: Defines) -> str:
    return " ".join(f"{name}={value}" for name, value in defines.items())
