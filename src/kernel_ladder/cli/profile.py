"""kernel-ladder profile"""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from kernel_ladder.backends import cuda
from kernel_ladder.backends.cuda.compiler import compile_variant
from kernel_ladder.cli import options
from kernel_ladder.errors import InputError, LadderError, Unsupported
from kernel_ladder.files import write_text
from kernel_ladder.measure.isolation import machine_to_itself
from kernel_ladder.measure.profiling import kernels, ncu, sanitizer
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.sources import source_hash
from kernel_ladder.spec.variants import VariantSpec, find_variant
from kernel_ladder.workloads import Problem


def command(
    workload: options.WorkloadName,
    variant: options.VariantName,
    case_name: options.CaseName = None,
    settings: options.Settings = None,
    sanitize: Annotated[bool, typer.Option(help="Also run memcheck and racecheck, on small shapes.")] = True,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Say what limits each kernel of a CUDA variant, and look for bad accesses and races."""
    config = options.command_config(changes, configfile)
    case = options.command_case(config, workload, case_name, settings)
    spec = find_variant(config, case.workload, variant)
    if spec.backend != "cuda":
        raise InputError(f"profile takes CUDA variants, and {spec.name} uses the {spec.backend} back end")
    cuda.require_gpu()
    problem = case.problem(config)
    profile: dict[str, Any] = {"format_version": 1, "workload": spec.workload, "variant": spec.name, "case": case.name}
    profile |= {"device": "", "source_sha256": source_hash(spec), "kernels": [], "sanitizer": {}}

    is_whole = True
    with machine_to_itself(config):
        for stage in (_add_findings, _add_counters) if sanitize else (_add_counters,):
            try:
                stage(profile, spec, problem, config)
            except LadderError as error:  # The other tool may still have something to say.
                print(f"kernel-ladder: {error}", file=sys.stderr)
                is_whole = False
    if profile["kernels"] or profile["sanitizer"]:
        path = Path("results/profiles") / spec.workload / f"{spec.name}.json"
        write_text(path, json.dumps(profile, indent=1) + "\n")
        print(f"Saved {path}, which the report will include.")
    raise typer.Exit(0 if is_whole and set(profile["sanitizer"].values()) <= {sanitizer.CLEAN} else 1)


def _add_findings(profile: dict[str, Any], spec: VariantSpec, problem: Problem, config: Config) -> None:
    for tool in sanitizer.TOOLS:
        try:
            finding = sanitizer.sanitize(spec, problem.probes() or [problem], config, tool)
        except Unsupported:
            finding = sanitizer.sanitize(spec, [problem], config, tool)
        profile["sanitizer"][tool] = finding
        print(f"{tool}: {finding}")


def _add_counters(profile: dict[str, Any], spec: VariantSpec, problem: Problem, config: Config) -> None:
    device, launches = ncu.profile_launches(spec, [problem], config, kernels.METRICS)
    facts = device["facts"]
    major, minor = map(int, facts["capability"].split("."))
    cubin = compile_variant(replace(spec, defines=facts["defines"]), (major, minor), config["cache_dir"])
    found = kernels.summarise(launches, cubin.with_suffix(".log").read_text("utf-8"), facts["multiprocessors"])
    profile |= {"device": device["name"], "kernels": [asdict(kernel) for kernel in found]}
    for kernel in found:
        print(
            f"{kernel.name}: {kernel.time_ms:.4g} ms, {kernel.verdict}\n"
            f"  {kernel.registers} registers, {kernel.spill_bytes} bytes spilled, occupancy {kernel.occupancy:.0%}; "
            f"{kernel.memory_share:.0%} of the memory ceiling, {kernel.compute_share:.0%} of the compute ceiling"
        )
