"""`bench` and `check`, for scripts, tests and notebooks. This is public: see docs/python.md."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import SkipTest

from kernel_ladder.arrays import Arrays
from kernel_ladder.config import Config, load_config
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.measure.candidate import interactive
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.record import Record, Result, Status
from kernel_ladder.measure.verdict import Verdict, verdict
from kernel_ladder.report.text import against_line, heading, result_lines
from kernel_ladder.variant.finding import find_variant, function_variant, peers_for
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload import Workload
from kernel_ladder.workload.cases import Case, find_case
from kernel_ladder.workload.ladders import Ladder, ladder_at

AnyWorkload = Workload | type[Workload] | str | Path
AnyVariant = Callable[..., Any] | str | Path


@dataclass(frozen=True, repr=False)
class BenchResult:
    """What came of one variant on one case."""

    record: Record
    peer: Record | None = None  # the fastest one, interleaved with it
    outputs: Arrays = field(default_factory=dict)  # right or wrong
    expected: Arrays = field(default_factory=dict)  # beside a wrong result

    @property
    def status(self) -> Status:
        return self._result.status

    @property
    def reason(self) -> str:
        return self._result.reason

    @property
    def kernel_ms(self) -> float | None:
        return self._result.kernel.median_ms if self._result.kernel else None

    @property
    def speedup_vs_peer(self) -> float | None:
        theirs = self.peer and self.peer.worst.kernel
        return theirs.median_ms / self.kernel_ms if theirs and self.kernel_ms else None

    @property
    def verdict(self) -> Verdict:
        """Against the peer."""
        return verdict(self._result, self.peer.worst) if self.peer else "no evidence"

    def __repr__(self) -> str:
        return "\n".join([heading(self.record, self._result), *(f"  {label:<12}{text}" for label, text in self._lines)])

    def _repr_html_(self) -> str:
        cell = 'style="text-align:left;white-space:pre-wrap"'
        rows = (
            f"<tr><th {cell}>{html.escape(label)}</th><td {cell}>{html.escape(text)}</td></tr>"
            for label, text in self._lines
        )
        return f"<b>{html.escape(heading(self.record, self._result))}</b><table>{''.join(rows)}</table>"

    @property
    def _result(self) -> Result:
        return self.record.worst

    @property
    def _lines(self) -> list[tuple[str, str]]:
        lines = result_lines(self.record, self._result)
        return [*lines, ("peer", against_line(self._result, self.peer))] if self.peer and self.kernel_ms else lines


def bench(
    workload: AnyWorkload,
    variant: AnyVariant,
    *,
    precision: str | None = None,
    backend: str | None = None,
    config: Mapping[str, Any] | None = None,
    force: bool = False,
) -> BenchResult:
    """Check and time a function, a file, a folder or a named rung, in a fresh process, beside the workload's peers."""
    case, spec, settings = resolve(workload, variant, precision, backend, config)
    arrays: tuple[Arrays, Arrays] = {}, {}

    def keep(of: VariantSpec, outputs: Arrays, expected: Arrays) -> None:
        if not of.peer or of.name == spec.name:
            arrays[0].update(outputs)
            arrays[1].update(expected)

    engine = Engine(settings, interactive(force=force, on_outputs=keep))
    engine.oracle(case)  # Bad input is bad even where the variant would be skipped.
    own, *others = engine.measure([spec], [case], peers_for(spec, case, settings))
    timed = [(record.worst.kernel.median_ms, record) for record in others if record.worst.kernel]
    return BenchResult(own, min(timed, key=lambda pair: pair[0])[1] if timed else None, *arrays)


def check(
    workload: AnyWorkload,
    variant: AnyVariant,
    *,
    precision: str | None = None,
    backend: str | None = None,
    config: Mapping[str, Any] | None = None,
    force: bool = False,
) -> None:
    """Every check of the answer, and no timing. Raises AssertionError, or `Unsupported` where it cannot run.

    Under pytest, `Unsupported` skips the test.
    """
    __tracebackhide__ = True
    case, spec, settings = resolve(workload, variant, precision, backend, config)
    [record] = Engine(settings, interactive(timed=False, force=force)).measure([spec], [case])
    message = f"{heading(record, record.worst)}: {record.worst.reason}"
    if record.is_failure:
        raise AssertionError(message)
    if record.status == "skipped":
        raise NotChecked(message)


class NotChecked(Unsupported, SkipTest):
    """pytest and unittest both take it for a skip, and a script sees an error: it is never a pass."""


def resolve(
    workload: AnyWorkload,
    variant: AnyVariant,
    precision: str | None,
    backend: str | None,
    changes: Mapping[str, Any] | None,
) -> tuple[Case, VariantSpec, Config]:
    if isinstance(workload, Workload):
        case = Case.of(workload)
        config = load_config(changes or {}, workloads=[case.workload])
    elif isinstance(workload, str | Path) or (isinstance(workload, type) and issubclass(workload, Workload)):
        ladder = Ladder.of(workload) if isinstance(workload, type) else ladder_at(workload)
        config = load_config(changes or {}, workloads=[ladder.name] if ladder else [])
        case = find_case(config, ladder if isinstance(workload, type) and ladder else str(workload))
    else:
        raise InputError(f"a workload is a kernel_ladder.Workload, a name or a path, not {workload!r}")
    if callable(variant):
        return case, function_variant(case.workload, variant, precision or case.precision, backend), config
    return case, find_variant(config, case.ladder, variant, precision, backend).for_case(case), config
