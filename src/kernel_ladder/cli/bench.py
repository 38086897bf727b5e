"""kernel-ladder bench"""

import sys
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from kernel_ladder.arrays import Arrays
from kernel_ladder.cli import options
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError
from kernel_ladder.files import atomic_path
from kernel_ladder.measure.candidate import interactive, over_budget
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.record import Record, document_text
from kernel_ladder.measure.verdict import time_ratio, verdict
from kernel_ladder.paths import KERNELS
from kernel_ladder.report.text import against_line, print_record
from kernel_ladder.variant.finding import find_variant, peers_for
from kernel_ladder.variant.keys import read_keys
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import Case, list_cases
from kernel_ladder.workload.ladders import Ladder


def command(
    workload: options.WorkloadName,
    variant: options.VariantName,
    case_name: options.CaseName = None,
    settings: options.Settings = None,
    precision: options.PrecisionName = None,
    backend: options.BackendName = None,
    against: Annotated[str | None, typer.Option(metavar="VARIANT", help="Time a rival, interleaved with it.")] = None,
    backward: Annotated[bool, typer.Option("--backward", help="Check and time the gradients too.")] = False,
    eval_mode: Annotated[bool, typer.Option("--eval", help="Run a KernelBench model in eval mode.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the record and nothing else.")] = False,
    save: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Write the result arrays.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Forget that an earlier run found it wrong.")] = False,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Check and time one variant on one case."""
    config = options.command_config(changes, configfile, workload)
    settings = [*(settings or []), *["backward=true"] * backward, *["eval=true"] * eval_mode]
    cases = options.command_cases(config, workload, case_name, settings)
    ladder = cases[0].ladder
    spec = find_variant(config, ladder, variant, precision, backend)
    if save and save.is_dir():
        raise InputError(f"--save needs a file's name, and {save} is a folder")
    if len(cases) > 1 and (save or against):
        raise InputError(f"--save and --against take one case, and the config's `cases` names {len(cases)}; add --case")
    arrays: dict[str, Any] = {}

    def keep(of: VariantSpec, got: Arrays, want: Arrays) -> None:
        if (of.path, of.name) == (spec.path, spec.name):
            arrays.update({**got, **{f"expected_{name}": want[name] for name in got if want}})

    engine = Engine(config, interactive(force=force, on_outputs=keep if save else None))
    is_users = not spec.path.is_relative_to(KERNELS)
    with redirect_stdout(sys.stderr):  # What a workload prints is no part of the record.
        if is_users and not (case_name or settings or config.cases):
            cases = [_first_within_budget(spec, list_cases(config, ladder), engine)]
        for case in cases:
            engine.oracle(case)  # Bad input is bad even where the variant would be skipped.
        rivals = [_rival(config, ladder, against, spec, precision, backend)] if against else []
        peers = [] if rivals or as_json or len(cases) > 1 else peers_for(spec, cases[0], config)
        # The ladder's own peers have stored results to stand on, and a built-in one has none.
        records = engine.measure([spec, *rivals], cases, [peer for peer in peers if peer.function or peer.problem])
    if against and records[0].variant == records[1].variant:  # mine.cu against mine.c
        records[0].variant, records[1].variant = variant, against

    if save:
        _save(save, arrays, records[0])
    if as_json:
        print(_comparison_json(*records) if against else records[0].to_json(), end="")
    else:
        _print(records, ladder, is_users, bool(against))
    raise typer.Exit(1 if any(record.is_failure for record in records[: 2 if against else 1]) else 0)


def _rival(
    config: Config, ladder: Ladder, name: str, own: VariantSpec, precision: str | None, backend: str | None
) -> VariantSpec:
    """Another file of the same kind gets the options too, where its own keys are silent."""
    rival = find_variant(config, ladder, name)
    if rival.peer or not (rival.file and own.file and rival.file.suffix == own.file.suffix):
        return rival
    keys = read_keys(rival.file)
    return find_variant(config, ladder, name, keys.get("precision", precision), keys.get("backend", backend))


def _first_within_budget(spec: VariantSpec, cases: list[Case], engine: Engine) -> Case:
    """A beginner's C is too slow for some first cases, and a skip would teach nothing."""
    if spec.nominal_gflops is not None:
        for case, following in pairwise(cases):
            if not over_budget(spec, engine.oracle(case), engine.config):
                return case
            print(f"Case {case.name} is over its time budget; trying {following.name}.", file=sys.stderr)
        return cases[-1]
    return cases[0]


def _save(path: Path, arrays: dict[str, Any], record: Record) -> None:
    if not arrays:
        print(f"{path} was not written: there is no checked result.", file=sys.stderr)
        return
    # .npz would keep the types of ml_dtypes as bare bytes, and float32 holds each of their values.
    plain = {name: array if array.dtype.kind in "biuf" else array.astype(np.float32) for name, array in arrays.items()}
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, **plain)
    if record.is_failure:
        print(f"{path} has the wrong result beside the expected one: {', '.join(arrays)}.", file=sys.stderr)


def _comparison_json(own: Record, rival: Record) -> str:
    is_timed = own.worst.kernel and rival.worst.kernel
    comparison = {
        "verdict": verdict(own.worst, rival.worst),
        "time_ratio": time_ratio(own.worst, rival.worst)._asdict() if is_timed else None,
        "against": rival.to_document(),
    }
    return document_text(own.to_document() | comparison)


def _print(records: list[Record], ladder: Ladder, is_users: bool, was_asked: bool) -> None:
    own = records[0]
    for record in records if was_asked else records[:1]:
        print_record(record)
    for rival in records[1:]:
        if was_asked or (own.worst.kernel and rival.worst.kernel):
            print(f"{own.variant}: {against_line(own.worst, rival)}.")
    if is_users and own.status == "ok" and not was_asked:
        from kernel_ladder.cli.ranking import print_ranking

        print_ranking(own, ladder)
