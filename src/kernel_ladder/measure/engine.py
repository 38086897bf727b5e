"""The one measuring loop. `bench`, `kl.bench`, `tune`, `grade` and the pipeline choose variants, cases and a policy."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

import psutil

from kernel_ladder.backends import missing_gpu, on_each_device
from kernel_ladder.config import Config
from kernel_ladder.errors import LadderError, NoResult, Unsupported
from kernel_ladder.measure.candidate import Candidate, Policy, over_budget
from kernel_ladder.measure.checks import set_up
from kernel_ladder.measure.machine import machine_to_itself
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.results import ResultStore, combined, stands_against
from kernel_ladder.measure.sampling import sample_together
from kernel_ladder.measure.verdict import in_doubt, pooled, slowed
from kernel_ladder.measure.worker import Worker
from kernel_ladder.reads import merge, unwatched
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.memory import memory_cap
from kernel_ladder.workload.oracle import Oracle

MEMORY_SHARE = 1 / 16  # past which no further case is prefetched, since several jobs may be waiting
STANDS = "it passed this time, but an earlier run of the same code found this; force a rerun to forget it"


class Engine:
    """It keeps what measurements can share: each case's oracle, and workers that are waiting for their turn."""

    def __init__(self, config: Config, policy: Policy | None = None) -> None:
        self.config, self.policy = config, policy or Policy()
        self.results = ResultStore(config, self.policy.results, self.policy.batch, self.policy.sandbox)
        self.oracles: dict[str, Oracle] = {}
        self._waiting: list[Worker] = []

    def oracle(self, case: Case) -> Oracle:
        """Raises `InputError` for a bad case. No answer may lie on a disk where there are strangers' variants."""
        if case.key not in self.oracles:
            self.oracles[case.key] = Oracle(case, self.config, not self.policy.sandbox, self.policy.staged)
        return self.oracles[case.key]

    def measure(
        self,
        variants: Sequence[VariantSpec],
        cases: Sequence[Case],
        peers: Sequence[VariantSpec] = (),
        factor: float = 1,
    ) -> list[Record]:
        """A record for each variant, and for each peer if a variant got as far as being timed.

        One variant alone runs on every device that the config picks. Several are interleaved, and a peer is set only
        against the variants, whose times are multiplied by `factor` for that. Raises only `InputError`, for a case
        or a file that is bad whatever the variant, and `MachineError`.
        """
        on_devices = [on_each_device(spec, self.config) for spec in (*variants, *peers)]
        lineups = [[one] for one in on_devices[0]] if len(on_devices) == 1 else [[own[0] for own in on_devices]]
        found: list[list[Record]] = [[] for _ in on_devices]
        with unwatched(), ExitStack() as machine:
            take_machine = cache(lambda: machine.enter_context(machine_to_itself(self.config)))
            for lineup in lineups:
                with ExitStack() as workers:  # One variant's cases share a worker.
                    candidates = [workers.enter_context(Candidate(spec, self)) for spec in lineup]
                    for case in cases:
                        records = self._stored_or_new(candidates, case, len(variants), factor, take_machine)
                        for own, record in zip(found, records, strict=False):
                            own.append(record)
                        if self.policy.staged:
                            self.oracles.pop(case.key, None)
        return [combined(records) for records in found if records]

    def stored(self, variant: VariantSpec, case: Case) -> Record | None:
        """What `measure` would give with no work."""
        found = [self.results.find([spec.for_case(case)], case) for spec in on_each_device(variant, self.config)]
        records = [one.records[0] for one in found if one and one.is_final]
        return combined(records) if len(records) == len(found) and not self.policy.force else None

    def prefetch(self, variants: Sequence[VariantSpec], cases: Sequence[Case] = (), threads: int = 1) -> None:
        """Start and compile these side by side, and load `threads` cases at a time. It uses no device.

        A fault is left for `measure` to meet again and record.
        """

        def start(worker: Worker) -> None:
            with unwatched(), suppress(NoResult):
                worker.prefetch()
                self._waiting.append(worker)
                started.remove(worker)

        def load(case: Case) -> None:
            has_room = psutil.Process().memory_info().rss < MEMORY_SHARE * memory_cap()[0]
            if has_room and case.ladder.kind.reference_backend == "numpy":  # PyTorch's would use the GPU.
                with unwatched(), suppress(LadderError):
                    self.prepare(variants, case)

        # Started by this thread, because a worker dies with the thread that started it.
        started = [self.new_worker(spec) for spec in variants if not missing_gpu(spec)]
        with ThreadPoolExecutor(len(started) + threads) as pool, ThreadPoolExecutor(threads) as loaders:
            try:
                for job in [
                    *(pool.submit(start, one) for one in started[:]),
                    *(loaders.submit(load, one) for one in cases),
                ]:
                    job.result()
            finally:
                for worker in started:
                    worker.close(patient=False)

    def prepare(self, variants: Sequence[VariantSpec], case: Case) -> bool:
        """Work out the answers that these variants will be checked against. False if each is over its time budget."""
        oracle = self.oracle(case)
        precisions = {spec.for_case(case).precision for spec in variants if not over_budget(spec, oracle, self.config)}
        for precision in sorted(precisions) if variants else [case.precision]:
            oracle.prefetch(precision)
        return bool(precisions or not variants)

    def compile(self, variant: VariantSpec, cases: Sequence[Case], workers: int = 1) -> str:
        """Fill the cache with its builds, for every shape of these cases if it is `jit`. Returns the device's name."""
        waiting: deque[list[Oracle]] = deque()
        seen: set[str] = set()
        for case in cases if variant.jit else ():
            with suppress(Unsupported):  # Its check shapes follow a case, as a library may reuse what it tuned there.
                oracle = self.oracle(case)
                waiting.append(
                    [one for one in (oracle, *oracle.check_shapes(variant.precision)) if one.key not in seen]
                )
                seen.update(one.key for one in waiting[-1])
        self.oracles.clear()

        def work() -> str:
            with unwatched(), Candidate(variant, self) as candidate:
                candidate.open(variant)
                candidate.build(None)
                with suppress(IndexError):
                    while True:
                        for part in (parts := waiting.popleft()):
                            with suppress(Unsupported):
                                set_up(candidate.build(parts[0]), part)
                return candidate.device.name

        with ThreadPoolExecutor(workers) as pool:
            others = [pool.submit(work) for _ in range(min(workers, len(waiting)) - 1)]
            try:
                device = work()
            finally:
                waiting.clear()
        for other in others:
            other.result()
        return device

    def describe_device(
        self, backend: str, device: str | None = None, parallel: bool = True
    ) -> tuple[str, dict[str, Any]]:
        """Its name, and its facts with its ceilings, from a worker that holds no variant."""
        spec = VariantSpec("", "device", Path.cwd(), backend, "fp32", parallel=parallel, function=print, device=device)
        with machine_to_itself(self.config), Worker(spec, self.config) as worker:
            name, kind = worker.open()
            return name, worker.build({}, ceilings=True) | {"kind": kind}

    def new_worker(self, spec: VariantSpec) -> Worker:
        for worker in self._waiting:
            if (worker.spec.path, worker.spec.name) == (spec.path, spec.name):
                self._waiting.remove(worker)
                return worker
        return Worker(spec, self.config, self.policy.sandbox)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        while self._waiting:
            self._waiting.pop().close(patient=False)

    def _stored_or_new(
        self, candidates: list[Candidate], case: Case, variants: int, factor: float, take_machine: Callable[[], None]
    ) -> list[Record]:
        lineup = [candidate.variant.for_case(case) for candidate in candidates]
        label = (variants, factor) if len(lineup) > 1 else None
        known = self.results.find(lineup, case, label) if self.policy.results and not self.policy.force else None
        if known and known.is_final:
            return known.records
        if self.policy.timed and not all(map(missing_gpu, lineup)):
            take_machine()
        records = self._in_rounds(candidates, case, variants, factor)
        for place, record in enumerate(records):
            alone = lineup[place : place + 1]
            earlier = None if self.policy.force else self.results.find(alone, case)
            if earlier and stands_against(wrong := earlier.records[0].worst):
                if not record.is_failure:
                    records[place] = replace(record, results=[replace(wrong, reason=f"{wrong.reason} ({STANDS})")])
            elif label is None or stands_against(record.worst) or self.policy.force:
                self.results.keep(alone, case, [record], candidates[place].reads)
        if label and self.policy.results and all(record.status == "ok" for record in records):
            self.results.keep(lineup, case, records, merge({}, *(one.reads for one in candidates)), label)
        return records

    def _in_rounds(self, candidates: list[Candidate], case: Case, variants: int, factor: float) -> list[Record]:
        """Rivals on a CPU are timed again in new processes, until a small difference has shown in each, or has gone."""
        records = self._round(candidates, case, variants)
        timed = [place for place, record in enumerate(records) if record.worst.kernel]

        def is_unsettled(one: int, other: int) -> bool:
            own = slowed(records[one].worst, factor if other >= variants else 1)
            return one < variants and in_doubt(own, records[other].worst)

        while any(is_unsettled(*pair) for pair in combinations(timed, 2)):
            again = dict(zip(timed, self._round([candidates[place] for place in timed], case, len(timed)), strict=True))
            if failed := {place: record for place, record in again.items() if not record.worst.kernel}:
                return [failed.get(place, record) for place, record in enumerate(records)]
            for place, record in again.items():
                records[place].results = [pooled(records[place].worst, record.worst)]
        return records

    def _round(self, candidates: list[Candidate], case: Case, variants: int) -> list[Record]:
        samplers = [candidate.check(case) for candidate in candidates[:variants]]
        samplers += [candidate.check(case) for candidate in candidates[variants:] if any(samplers)]
        if ready := [sampler for sampler in samplers if sampler]:
            sample_together(ready, self.config)
        group = token_hex(4) if len(ready) > 1 else ""
        records = [candidate.finish(sampler, group) for candidate, sampler in zip(candidates, samplers, strict=False)]
        for candidate in candidates if len(candidates) > 1 else ():
            candidate.close()
        return records
