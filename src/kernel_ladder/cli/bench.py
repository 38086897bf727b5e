"""kernel-ladder bench"""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, TextIO

import numpy as np
import typer

from kernel_ladder.cli import options
from kernel_ladder.errors import InputError
from kernel_ladder.files import atomic_path
from kernel_ladder.measure.candidate import over_budget
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.judging import Bench, Judged, Peers
from kernel_ladder.measure.record import document_text
from kernel_ladder.measure.verdict import time_ratio, verdict
from kernel_ladder.paths import KERNELS
from kernel_ladder.report.text import against_line, duration, print_record, printable
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import Case, list_cases
from kernel_ladder.workload.ladders import Ladder

STANDARD_INPUT = "-"


def command(
    workload: options.WorkloadName,
    variants: Annotated[
        list[str],
        typer.Argument(metavar="VARIANT...", help="Names, files or folders; - reads their paths from standard input."),
    ],
    case_name: options.CaseName = None,
    settings: options.Settings = None,
    precision: options.PrecisionName = None,
    backend: options.BackendName = None,
    against: Annotated[str | None, typer.Option(metavar="VARIANT", help="Time a rival, interleaved with it.")] = None,
    backward: Annotated[bool, typer.Option("--backward", help="Check and time the gradients too.")] = False,
    eval_mode: Annotated[bool, typer.Option("--eval", help="Run a KernelBench model in eval mode.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the record and nothing else.")] = False,
    as_lines: Annotated[bool, typer.Option("--jsonl", help="Print one record a line, as each variant ends.")] = False,
    no_peers: Annotated[bool, typer.Option("--no-peers", help="Time no peer.")] = False,
    save: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Write the result arrays.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Forget that an earlier run found it wrong.")] = False,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Check and time one variant on one case, or many side by side."""
    config = options.command_config(changes, configfile, workload)
    if STANDARD_INPUT in variants and config.sandbox is None:
        config = replace(config, sandbox=True)
    settings = [*(settings or []), *["backward=true"] * backward, *["eval=true"] * eval_mode]
    with _stdout_kept_clear():
        cases = options.command_cases(config, workload, case_name, settings)
    is_batch = as_lines or len(variants) > 1 or STANDARD_INPUT in variants
    if is_batch and (as_json or save):
        raise InputError("--json and --save take one variant; for the records of several, use --jsonl alone")
    if save and save.is_dir():
        raise InputError(f"--save needs a file's name, and {save} is a folder")
    if len(cases) > 1 and (save or against):
        raise InputError(f"--save and --against take one case, and the config's `cases` names {len(cases)}; add --case")

    keys, ladder = {"precision": precision, "backend": backend}, cases[0].ladder
    with _stdout_kept_clear() as output:
        bench = Bench(config, cases)
        if is_batch:
            each = bench.judge_each(_paths(variants), against, keys, force, peers="none" if no_peers else "once")
            raise typer.Exit(_print_each(each, as_lines, output))
        spec = bench.find(variants[0], keys)
        is_users = not spec.path.is_relative_to(KERNELS)
        if is_users and not (case_name or settings or config.cases):
            bench.cases = [_first_within_budget(spec, list_cases(config, ladder), bench.engine)]
        # The printed ladder takes its peers' times from a stored run. A built-in peer is in none, so it is timed.
        peers: Peers = "none" if no_peers else "built in, or once" if as_json else "built in"
        judged = bench.judge(spec, against, keys, force, bool(save), peers)

    if save:
        _save(save, judged)
    if as_json:
        print(document_text(_document(judged)), end="")
    else:
        _print(judged, ladder, is_users, bool(against))
    raise typer.Exit(1 if judged.record.is_failure or (judged.rival and judged.rival.is_failure) else 0)


@contextmanager
def _stdout_kept_clear() -> Iterator[TextIO]:
    """What a workload prints is no part of a record. That holds of compiled code too, as of LAPACK on stress inputs."""
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors) as output:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield output
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(output.fileno(), 1)


def _paths(variants: list[str]) -> Iterator[str]:
    for variant in variants:
        if variant == STANDARD_INPUT:
            # Not sys.stdin, which Python cannot close at its exit while a thread waits on it.
            with open(0, encoding="utf-8-sig", errors="surrogateescape", closefd=False) as lines:
                yield from filter(None, map(str.strip, lines))
        else:
            yield variant


def _print_each(each: Any, as_lines: bool, output: TextIO) -> int:
    """Returns the exit status."""
    status = 0
    with closing(each):
        for path, judged in each:
            line = json.dumps({"path": path, **_document(judged)}) if as_lines else f"{path}: {_summary(judged)}"
            print(printable(line), file=output, flush=True)
            status = max(status, 2 if judged.is_unread else int(judged.record.is_failure))
    return status


def _summary(judged: Judged) -> str:
    result = judged.record.worst
    if not result.kernel:
        return ", ".join([result.status, *result.reason.splitlines()[:1]])
    rival = [against_line(result, judged.rival)] if judged.rival else []
    return ", ".join([result.status, duration(result.kernel.median_ms), *rival])


def _first_within_budget(spec: VariantSpec, cases: list[Case], engine: Engine) -> Case:
    """A beginner's C is too slow for some first cases, and a skip would teach nothing."""
    if spec.nominal_gflops is not None:
        for case, following in pairwise(cases):
            if not over_budget(spec, engine.oracle(case), engine.config):
                return case
            print(f"Case {case.name} is over its time budget; trying {following.name}.", file=sys.stderr)
        return cases[-1]
    return cases[0]


def _save(path: Path, judged: Judged) -> None:
    expected = {f"expected_{name}": judged.expected[name] for name in judged.outputs if judged.expected}
    arrays: dict[str, Any] = {**judged.outputs, **expected}
    if not arrays:
        print(f"{path} was not written: there is no checked result.", file=sys.stderr)
        return
    # .npz would keep the types of ml_dtypes as bare bytes, and float32 holds each of their values.
    plain = {name: one if one.dtype.kind in "biufc" else one.astype(np.float32) for name, one in arrays.items()}
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, **plain)
    if judged.record.is_failure:
        print(f"{path} has the wrong result beside the expected one: {', '.join(arrays)}.", file=sys.stderr)


def _document(judged: Judged) -> dict[str, Any]:
    own, rival = judged.record, judged.rival
    if rival is None:
        return own.to_document()
    ratio = time_ratio(own.worst, rival.worst) if own.worst.kernel and rival.worst.kernel else None
    return own.to_document() | {
        "verdict": verdict(own.worst, rival.worst),
        "time_ratio": ratio and ratio._asdict(),
        "speedup_vs_peer": ratio and 1 / ratio.value,
        "against": rival.to_document(),
    }


def _print(judged: Judged, ladder: Ladder, is_users: bool, was_asked: bool) -> None:
    own, asked = judged.record, [judged.rival] if was_asked and judged.rival else []
    for record in (own, *asked):
        print_record(record)
    for rival in asked or (judged.peers if own.worst.kernel else ()):
        print(f"{own.variant}: {against_line(own.worst, rival)}.")
    if is_users and own.status == "ok" and not was_asked:
        from kernel_ladder.report.ranking import print_ranking

        print_ranking(own, ladder)
