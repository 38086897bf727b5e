"""`bench`, `check` and `Harness`, for scripts, tests and notebooks. This is public: see docs/python.md."""

import html
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from unittest import SkipTest

from kernel_ladder.arrays import Arrays
from kernel_ladder.config import Config, load_config
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.locks import running
from kernel_ladder.measure.forks import retire_servers
from kernel_ladder.measure.judging import AnyVariant, Bench, Judged, variant_for
from kernel_ladder.measure.record import Record, Result, Status
from kernel_ladder.measure.verdict import Verdict, verdict
from kernel_ladder.report.text import against_line, heading, result_lines
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload import Workload
from kernel_ladder.workload.cases import Case, find_case
from kernel_ladder.workload.ladders import Ladder, ladder_at

AnyWorkload = Workload | type[Workload] | str | Path


@dataclass(frozen=True, repr=False)
class BenchResult:
    """What came of one variant on one case."""

    record: Record
    peer: Record | None = None  # the fastest one, or the rival that was asked for
    outputs: Arrays = field(default_factory=dict)  # right or wrong
    expected: Arrays = field(default_factory=dict)  # beside a wrong result

    @classmethod
    def of(cls, judged: Judged) -> Self:
        return cls(judged.record, judged.rival, judged.outputs, judged.expected)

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


class Harness:
    """For many variants of one case. Its inputs, its answers and its peers' times are made once.

    `precision` and `backend` are for the variants that a call gives none for.
    """

    def __init__(
        self,
        workload: AnyWorkload,
        *,
        case: str | None = None,
        precision: str | None = None,
        backend: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self._bench = _bench_for(workload, case, config)
        self._keys = {"precision": precision, "backend": backend}

    def bench(
        self,
        variant: AnyVariant,
        *,
        against: AnyVariant | None = None,
        precision: str | None = None,
        backend: str | None = None,
        force: bool = False,
    ) -> BenchResult:
        """As the function `bench`, but only a rival that is given as `against` is timed again beside it."""
        keys = self._chosen(precision, backend)
        return BenchResult.of(self._bench.judge(variant, against, keys, force, with_arrays=True))

    def bench_each(
        self, variants: Iterable[AnyVariant], *, against: AnyVariant | None = None, force: bool = False
    ) -> Iterator[tuple[AnyVariant, BenchResult]]:
        """Side by side: each with its result, as soon as it has one. One that cannot be read has failed."""
        for variant, judged in self._bench.judge_each(_many(variants), against, self._keys, force):
            yield variant, BenchResult.of(judged)

    def bench_all(
        self, variants: Iterable[AnyVariant], *, against: AnyVariant | None = None, force: bool = False
    ) -> list[BenchResult]:
        """The results of `bench_each`, in the order of the variants."""
        given = list(_many(variants))
        judged = self._bench.judge_each(range(len(given)), against, self._keys, force, given.__getitem__)
        return [BenchResult.of(one) for _, one in sorted(judged, key=lambda pair: pair[0])]

    def check(
        self, variant: AnyVariant, *, precision: str | None = None, backend: str | None = None, force: bool = False
    ) -> None:
        """As the function `check`."""
        __tracebackhide__ = True
        record = self._bench.check(variant, self._chosen(precision, backend), force)
        message = f"{heading(record, record.worst)}: {record.worst.reason}"
        if record.is_failure:
            raise AssertionError(message)
        if record.status == "skipped":
            raise NotChecked(message)

    def close(self) -> None:
        """Free its arrays, and end the processes that keep workers warm."""
        with running():
            self._bench.engine.oracles.clear()
            retire_servers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _chosen(self, precision: str | None, backend: str | None) -> dict[str, str | None]:
        return {"precision": precision or self._keys["precision"], "backend": backend or self._keys["backend"]}


def bench(
    workload: AnyWorkload,
    variant: AnyVariant,
    *,
    case: str | None = None,
    against: AnyVariant | None = None,
    precision: str | None = None,
    backend: str | None = None,
    config: Mapping[str, Any] | None = None,
    force: bool = False,
) -> BenchResult:
    """Check and time a function, a file, a folder or a named rung, interleaved with `against`, or else the peers."""
    keys = {"precision": precision, "backend": backend}
    judge = _bench_for(workload, case, config).judge
    return BenchResult.of(judge(variant, against, keys, force, with_arrays=True, peers="interleaved"))


def check(
    workload: AnyWorkload,
    variant: AnyVariant,
    *,
    case: str | None = None,
    precision: str | None = None,
    backend: str | None = None,
    config: Mapping[str, Any] | None = None,
    force: bool = False,
) -> None:
    """Every check of the answer, and no timing. Raises AssertionError, or `Unsupported` where it cannot run.

    Under pytest, `Unsupported` skips the test.
    """
    __tracebackhide__ = True
    Harness(workload, case=case, config=config).check(variant, precision=precision, backend=backend, force=force)


class NotChecked(Unsupported, SkipTest):
    """pytest and unittest both take it for a skip, and a script sees an error: it is never a pass."""


def resolve(
    workload: AnyWorkload,
    variant: AnyVariant,
    precision: str | None,
    backend: str | None,
    changes: Mapping[str, Any] | None,
) -> tuple[Case, VariantSpec, Config]:
    case, config = _case_and_config(workload, None, changes)
    return case, variant_for(config, case, variant, {"precision": precision, "backend": backend}).for_case(case), config


def _case_and_config(workload: AnyWorkload, case: str | None, changes: Mapping[str, Any] | None) -> tuple[Case, Config]:
    if isinstance(workload, Workload):
        own = Case.of(workload)
        if case is None:
            return own, load_config(changes or {}, workloads=[own.workload])
        if any(getattr(type(workload), name, None) != value for name, value in own.parameters.items()):
            raise InputError(f"{workload!r} has sizes of its own, so leave case={case!r} out, or give the class")
    kind = type(workload) if isinstance(workload, Workload) else workload
    if not (isinstance(kind, str | Path) or (isinstance(kind, type) and issubclass(kind, Workload))):
        raise InputError(f"a workload is a kernel_ladder.Workload, a name or a path, not {workload!r}")
    ladder = Ladder.of(kind) if isinstance(kind, type) else ladder_at(kind)
    config = load_config(changes or {}, workloads=[ladder.name] if ladder else [])
    return find_case(config, ladder if isinstance(kind, type) and ladder else str(kind), case), config


def _bench_for(workload: AnyWorkload, case: str | None, changes: Mapping[str, Any] | None) -> Bench:
    with running():
        found, config = _case_and_config(workload, case, changes)
        return Bench(config, [found])


def _many(variants: Iterable[AnyVariant]) -> Iterable[AnyVariant]:
    if isinstance(variants, str | Path) or not isinstance(variants, Iterable):
        raise InputError(f"expected a list of variants, not {variants!r}; `bench` takes one")
    return variants
