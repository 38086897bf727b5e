"""kernel-ladder tune"""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Annotated, Any

import numpy as np
import typer

from kernel_ladder.backends import on_each_device
from kernel_ladder.cli import options
from kernel_ladder.errors import InputError, LadderError
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.strangers import confined
from kernel_ladder.measure.verdict import is_evidence, verdict
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.variant.spec import VariantSpec, source_hash
from kernel_ladder.variant.tuning import own_values, store_tuning
from kernel_ladder.workload.cases import Case

Defines = dict[str, Any]
Tried = tuple[Defines, Result]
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
    spec = confined(find_variant(config, case.ladder, variant), config)
    if not spec.tune:
        raise InputError(f"{spec.name} has nothing to tune: list values for its defines under [tune] in its keys")
    engine, is_any_timed = Engine(config), False
    for on_device in on_each_device(spec, config):
        space = candidates(spec, most, config.seed)
        entries = sorted(_timed_alone(engine, on_device, case, space), key=lambda entry: space.index(entry[0]))
        if entries:
            is_any_timed = True
            _store_winner(engine, on_device, case, entries)
    if not is_any_timed:
        raise LadderError("no candidate gave a checked result, so nothing was stored")


def _with_values(spec: VariantSpec, defines: Defines) -> VariantSpec:
    """With nothing left to tune, so that no stored winner takes their place."""
    return replace(spec.with_defines(defines), tune={})


def _timed_alone(engine: Engine, spec: VariantSpec, case: Case, space: list[Defines]) -> Iterator[Tried]:
    def measure(defines: Defines) -> Result:
        return engine.measure([_with_values(spec, defines)], [case])[0].worst

    for defines, result in engine.side_by_side(measure, space, [case]):
        if result.cause in ("no_gpu", "not_installed", "broken_compiler"):  # No value of any define would help.
            raise LadderError(result.reason)
        outcome = f"{_ms(result):.4g} ms" if result.kernel else f"{result.status}: {result.reason}"
        print(f"{_spelt(defines)}: {outcome.splitlines()[0]}", flush=True)
        if result.kernel:
            yield defines, result


def _store_winner(engine: Engine, spec: VariantSpec, case: Case, entries: list[Tried]) -> None:
    """Those that the fastest has not clearly beaten are timed again, interleaved."""
    device, ranked = entries[0][1].device, sorted(entries, key=lambda entry: _ms(entry[1]))
    close = [entry for entry in ranked if verdict(entry[1], ranked[0][1]) != "slower"]
    finalists = [entry for entry in entries if entry in close[:FINALISTS] or (entry is entries[0] and entry in close)]
    if len(finalists) > 1:
        print(f"Timing the closest {len(finalists)} again, interleaved.", flush=True)
        records = engine.measure([_with_values(spec, defines) for defines, _ in finalists], [case])
        finalists = [(defines, record.worst) for (defines, _), record in zip(finalists, records, strict=True)]
    if not all(is_evidence(result) for _, result in finalists):
        cause = next(result.disturbed or result.reason for _, result in finalists if not is_evidence(result))
        print(f"No evidence on {device}, so nothing was stored: {cause}.")
        return
    # The variant's own values come first, and keep their place in a tie.
    fastest = min(finalists, key=lambda entry: _ms(entry[1]))
    is_kept = finalists[0][0] == entries[0][0] and verdict(fastest[1], finalists[0][1]) != "faster"
    defines, result = finalists[0] if is_kept else fastest
    tried = [{"defines": values, "kernel_ms": _ms(result)} for values, result in entries]
    about = {"case": case.name, "source_sha256": source_hash(spec), "tried": tried}
    path = store_tuning(spec, device, engine.config, defines, engine.oracle(case).shape, **about)
    print(f"Best on {device}: {_spelt(defines)}, {_ms(result):.4g} ms. Stored in {path}.")


def _ms(result: Result) -> float:
    return result.kernel.median_ms if result.kernel else math.inf


def candidates(spec: VariantSpec, most: int, seed: int) -> list[Defines]:
    """The variant's own values first. A large space is sampled without being listed."""
    own, counts = own_values(spec), [len(values) for values in spec.tune.values()]
    size = math.prod(counts)
    numbers = range(size) if size <= most else Random(seed).sample(range(size), most)
    places = (zip(spec.tune.items(), np.unravel_index(number, counts), strict=True) for number in numbers)
    picked = ({name: values[index] for (name, values), index in place} for place in places)
    return [own, *(defines for defines in picked if defines != own)][:most]


def _spelt(defines: Defines) -> str:
    return " ".join(f"{name}={value}" for name, value in defines.items())
