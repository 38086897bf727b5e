"""kernel-ladder tune"""

import math
from itertools import product
from random import Random
from typing import Annotated, Any

import typer

from kernel_ladder.backends import device_keys
from kernel_ladder.cli import options
from kernel_ladder.errors import InputError, LadderError
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.rounds import run_rounds
from kernel_ladder.measure.runner import Options, run_variant
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.verdict import is_evidence, verdict
from kernel_ladder.spec.sources import source_hash
from kernel_ladder.spec.tuning import store_tuning
from kernel_ladder.spec.variants import VariantSpec, find_variant

Defines = dict[str, Any]
Entry = tuple[Defines, Result]
FINALISTS = 4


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
    config = options.command_config(changes, configfile, workload)
    case = options.command_case(config, workload, case_name, settings)
    spec = find_variant(config, case.ladder, variant)
    if not spec.tune:
        raise InputError(f"{spec.name} has nothing to tune: list values for its defines under [tune] in its keys")
    task = Task(case, config)

    timed: dict[str, list[Entry]] = {}
    keys: dict[str, str | None] = {}
    for defines in candidates(spec, most, config["seed"]):
        record = run_variant(spec, [case], config, Options(defines=defines, make_task=lambda *_: task))
        for key, result in zip(device_keys(spec.backend, config), record.results, strict=True):
            keys[result.device] = key
            if not result.device:  # No value of any define would bring one.
                raise LadderError(result.reason)
            if result.kernel:
                timed.setdefault(result.device, []).append((defines, result))
            outcome = f"{_ms(result):.4g} ms" if result.kernel else f"{result.status}: {result.reason}"
            print(f"{_spelt(defines)}: {outcome.splitlines()[0]}", flush=True)
    if not timed:
        raise LadderError("no candidate gave a checked result, so nothing was stored")

    for device, entries in timed.items():
        finalists = _finalists(spec, task, entries, keys[device])
        if not all(is_evidence(result) for _, result in finalists):
            cause = next(result.disturbed or result.reason for _, result in finalists if not is_evidence(result))
            print(f"No evidence on {device}, so nothing was stored: {cause}.")
            continue
        # The variant's own values come first, and keep their place in a tie.
        fastest = min(finalists, key=lambda entry: _ms(entry[1]))
        is_kept = finalists[0][0] == entries[0][0] and verdict(fastest[1], finalists[0][1]) != "faster"
        defines, result = finalists[0] if is_kept else fastest
        tried = [{"defines": values, "kernel_ms": _ms(result)} for values, result in entries]
        evidence = {"case": case.name, "source_sha256": source_hash(spec), "tried": tried}
        path = store_tuning(spec, device, config, defines, task.shape, **evidence)
        print(f"Best on {device}: {_spelt(defines)}, {_ms(result):.4g} ms. Stored in {path}.")


def _finalists(spec: VariantSpec, task: Task, entries: list[Entry], key: str | None) -> list[Entry]:
    """Those that the fastest has not clearly beaten, timed again with their samples interleaved."""
    ranked = sorted(entries, key=lambda entry: _ms(entry[1]))
    close = [entry for entry in ranked if verdict(entry[1], ranked[0][1]) != "slower"]
    chosen = [entry for entry in entries if entry in close[:FINALISTS] or (entry is entries[0] and entry in close)]
    if len(chosen) == 1:
        return chosen
    print(f"Timing the closest {len(chosen)} in turn.", flush=True)
    each = [Options(defines=defines, make_task=lambda *_: task, device_key=key) for defines, _ in chosen]
    records = run_rounds([spec] * len(chosen), task.case, task.config, each)
    return [(defines, record.worst) for (defines, _), record in zip(chosen, records, strict=True)]


def _ms(result: Result) -> float:
    return result.kernel.median_ms if result.kernel else math.inf


def candidates(spec: VariantSpec, most: int, seed: int) -> list[Defines]:
    own = {name: spec.defines.get(name, values[0]) for name, values in spec.tune.items()}
    others = [dict(zip(spec.tune, values, strict=True)) for values in product(*spec.tune.values())]
    others = [defines for defines in others if defines != own]
    return [own, *(others if len(others) < most else Random(seed).sample(others, most - 1))]


def _spelt(defines: Defines) -> str:
    return " ".join(f"{name}={value}" for name, value in defines.items())
