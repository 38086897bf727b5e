"""kernel-ladder profile"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from kernel_ladder.backends import EMULATOR, cuda, on_each_device
from kernel_ladder.backends.cuda.compute_sanitizer import TOOLS
from kernel_ladder.cli import options
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError, LadderError
from kernel_ladder.files import write_text
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.sanitizing import RAN
from kernel_ladder.profile import CLEAN, MissingTool
from kernel_ladder.profile.counters import METRICS, profile_launches, summarise
from kernel_ladder.profile.cpu import against_ceilings, vectorisation
from kernel_ladder.report.counts import counts_table
from kernel_ladder.report.text import print_table, settings_text
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.variant.spec import VariantSpec, source_hash
from kernel_ladder.workload.oracle import Oracle

Profile = dict[str, Any]


def command(
    workload: options.WorkloadName,
    variant: options.VariantName,
    case_name: options.CaseName = None,
    settings: options.Settings = None,
    precision: options.PrecisionName = None,
    sanitize: Annotated[bool, typer.Option(help="For CUDA, also run memcheck and racecheck on small shapes.")] = True,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Say what limits a CUDA or C variant. With no GPU, count a CUDA variant's memory traffic by source line."""
    config = options.command_config(changes, configfile, workload)
    case = options.command_case(config, workload, case_name, settings)
    spec = find_variant(config, case.ladder, variant, precision).for_case(case)
    if spec.backend == "cuda" and on_each_device(spec, config)[0].device == EMULATOR:
        stages = [_add_counts]
    elif spec.backend == "cuda":
        cuda.require_gpu()
        stages = [_add_findings, _add_counters] if sanitize else [_add_counters]
    elif spec.backend == "c":
        stages = [_add_loops, _add_rate]
    else:
        raise InputError(f"profile takes CUDA and C variants, and {spec.name} uses the {spec.backend} back end")
    oracle = Oracle(case, config)
    profile: Profile = {"format_version": 1, "workload": spec.workload, "variant": spec.name, "case": case.name}
    profile |= {"device": "", "source_sha256": source_hash(spec), "kernels": [], "sanitizer": {}}

    failures: list[str] = []
    for stage in stages:
        try:
            stage(profile, spec, oracle, config)
        except LadderError as error:  # The other tool may still have something to say.
            if str(error) not in failures:
                print(f"kernel-ladder: {error}", file=sys.stderr)
            failures.append(str(error))
    if profile["kernels"] or profile["sanitizer"]:
        path = Path("results/profiles") / spec.workload / f"{spec.name}.json"
        write_text(path, json.dumps(profile, indent=1) + "\n")
        print(f"Saved {path}, which the report will include.")
    raise typer.Exit(0 if not failures and set(profile["sanitizer"].values()) <= {CLEAN} else 1)


def _add_findings(profile: Profile, spec: VariantSpec, oracle: Oracle, config: Config) -> None:
    engine = Engine(config)
    for tool in TOOLS:
        found = engine.findings(spec, oracle.case, [tool])
        if found.checks[tool] != RAN:
            raise MissingTool(f"{tool} did not run: {found.checks[tool]}")
        profile["sanitizer"][tool] = found.reason or CLEAN
        print(f"{tool}: {found.reason or CLEAN}")


def _add_counts(profile: Profile, spec: VariantSpec, oracle: Oracle, config: Config) -> None:
    [record] = Engine(config).measure([spec], [oracle.case])
    result = record.worst
    if result.status != "checked":
        raise LadderError(f"{spec.name} is {result.status}: {result.reason}")
    profile |= {"device": result.device, "sanitizer": {EMULATOR: CLEAN}, "counted": result.counted}
    print(f"{EMULATOR}: {CLEAN}")
    if result.counted:
        print(f"One pass with {settings_text(result.counted['sizes'])}. These are counts, not times.")
        print_table(counts_table(result.counted, record.sources))


def _add_counters(profile: Profile, spec: VariantSpec, oracle: Oracle, config: Config) -> None:
    device, launches = profile_launches(spec, [oracle], config, METRICS)
    found = summarise(launches, device["compiler_log"], device["multiprocessors"])
    profile |= {"device": device["name"], "kernels": [asdict(kernel) for kernel in found]}
    for kernel in found:
        print(
            f"{kernel.name}: {kernel.time_ms:.4g} ms, {kernel.verdict}\n"
            f"  {kernel.registers} registers, {kernel.spill_bytes} bytes spilled, occupancy {kernel.occupancy:.0%}; "
            f"{kernel.memory_share:.0%} of the memory ceiling, {kernel.compute_share:.0%} of the compute ceiling"
        )


def _add_loops(profile: Profile, spec: VariantSpec, oracle: Oracle, config: Config) -> None:
    found = vectorisation(spec, config)
    profile["loops"] = [asdict(loop) for loop in found]
    print(f"The compiler vectorised {sum(loop.vectorised for loop in found)} of {len(found)} innermost loops.")
    for loop in found:
        outcome = "vectorised" if loop.vectorised else f"not vectorised: {loop.reason or 'no reason was given'}"
        print(f"  {loop.file}:{loop.line}: {loop.source}\n    {outcome}")


def _add_rate(profile: Profile, spec: VariantSpec, oracle: Oracle, config: Config) -> None:
    device, rate = against_ceilings(spec, oracle.case, config)
    profile |= {"device": device, "kernels": [asdict(rate)]}
    print(f"{spec.name}: {rate.time_ms:.4g} ms on {rate.threads} thread(s) of {device}, {rate.verdict}")
    print(f"  {rate.gb_s:.3g} GB/s of inputs and outputs: {rate.memory_share:.0%} of a large copy's rate")
    if rate.compute_share is not None:
        print(f"  {rate.gflops:.4g} GFLOP/s: {rate.compute_share:.0%} of a float32 BLAS product's rate")
