"""The one measuring loop. `bench`, `kl.bench`, `tune`, `grade` and the pipeline choose variants, cases and a policy."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

from kernel_ladder.backends import BACKENDS, EMULATOR, backend_module, on_each_device
from kernel_ladder.backends.cpu import usable_cores
from kernel_ladder.backends.cuda.cards import chosen_gpus, least_memory_bytes, visible_gpus
from kernel_ladder.config import Config
from kernel_ladder.errors import NoResult, Unsupported
from kernel_ladder.files import content_key, scratch_folder
from kernel_ladder.locks import running
from kernel_ladder.measure.candidate import COPIES, Candidate, Policy, array_bytes, layout_bytes, over_budget
from kernel_ladder.measure.checks import set_up
from kernel_ladder.measure.executor import Executor
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.results import ResultStore, combined, stands_against
from kernel_ladder.measure.sampling import sample_together
from kernel_ladder.measure.sanitizing import Findings, Sanitizing, as_on_first_gpu
from kernel_ladder.measure.strangers import require_sandbox, usual_sandbox
from kernel_ladder.measure.turns import Item, Turns, Value, side_by_side
from kernel_ladder.measure.verdict import in_doubt, pooled, slowed
from kernel_ladder.measure.worker import Worker
from kernel_ladder.reads import merge, unwatched
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.memory import memory_cap
from kernel_ladder.workload.oracle import Oracle

STANDS = "it passed this time, but an earlier run of the same code found this; force a rerun to forget it"
# The causes that work beside a variant can bring about. Such a result is measured again, with the machine to itself.
FROM_CROWDING = ("out_of_memory", "killed", "wrong_time")
WORKER_BYTES = 0.8e9  # of the host's memory and of a GPU's, that a compiler, PyTorch or a context may take
QUICK_FLOPS = 1e10
MOST_JOBS = 32  # for each GPU, or without one. Timings come one at a time, so more would only wait.


class _Crowded(Exception):
    pass


class Engine:
    """It keeps what measurements can share: each case's oracle."""

    def __init__(self, config: Config, policy: Policy | None = None) -> None:
        self.config, self.policy = config, policy or Policy()
        self.results = ResultStore(config, self.policy.results, self.policy.batch, self.policy.sandbox)
        self.oracles: dict[str, Oracle] = {}

    def under(self, **changes: Any) -> Self:
        """One with the same oracles, and these changes to its policy."""
        other = copy(self)
        other.policy = policy = replace(self.policy, **changes)
        if "results" in changes:
            other.results = ResultStore(self.config, policy.results, policy.batch, policy.sandbox)
        return other

    def oracle(self, case: Case) -> Oracle:
        """Raises `InputError` for a bad case. No answer may lie on a disk where there are strangers' variants."""
        if case.key not in self.oracles:
            stores, staged = not self.policy.sandbox, self.policy.staged
            self.oracles[case.key] = Oracle(case, self.config, stores=stores, staged=staged)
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
        try:
            return self._measure(variants, cases, peers, factor, is_alone=False)
        except _Crowded:
            return self._measure(variants, cases, peers, factor, is_alone=True)

    def side_by_side(
        self, work: Callable[[Item], Value], items: Iterable[Item], cases: Sequence[Case]
    ) -> Iterator[tuple[Item, Value]]:
        """Each item with what `work` gave for it, as each ends. `work` may call `measure`, on these cases."""
        return side_by_side(work, items, self.config.jobs or self._jobs_that_fit(cases))

    def stored(self, variant: VariantSpec, case: Case) -> Record | None:
        """What `measure` would give with no work."""
        found = [self.results.find([spec.for_case(case)], case) for spec in on_each_device(variant, self.config)]
        records = [one.records[0] for one in found if one and one.is_final]
        return combined(records) if len(records) == len(found) and not self.policy.force else None

    def prepare(self, variants: Sequence[VariantSpec], case: Case) -> bool:
        """Work out the answers that these variants will be checked against. False if each is over its time budget."""
        oracle = self.oracle(case)
        precisions = {spec.for_case(case).precision for spec in variants if not over_budget(spec, oracle, self.config)}
        for precision in sorted(precisions) if variants else [case.precision]:
            oracle.prefetch(precision)
        return bool(precisions or not variants)

    def compile(self, variant: VariantSpec, cases: Sequence[Case], workers: int = 1) -> None:
        """Fill the cache with its builds, for every shape of these cases if it is `jit`."""
        variant = on_each_device(variant, self.config)[0]
        waiting: deque[list[Oracle]] = deque()
        seen: set[str] = set()
        with self.turns([], cases):
            for case in cases if variant.jit and variant.device != EMULATOR else ():
                with suppress(Unsupported):  # Its check shapes follow a case, as a library may reuse what it tuned.
                    oracle = self.oracle(case)
                    parts = (oracle, *oracle.check_shapes(variant.precision))
                    waiting.append([one for one in parts if one.key not in seen])
                    seen.update(one.key for one in waiting[-1])
        self.oracles.clear()

        def work(_: int) -> None:
            with self._candidates([variant], cases) as (_turns, [candidate]):
                candidate.start(variant)
                if not (variant.jit or variant.tune) and hasattr(backend_module(variant.backend), "prefetch"):
                    return
                candidate.open()
                candidate.build(None)
                while waiting:
                    for part in (parts := waiting.popleft()):
                        with suppress(Unsupported):
                            set_up(candidate.build(parts[0]), part)

        count = max(1, min(workers, len(waiting)))
        deque(side_by_side(work, range(count), 2 * count), maxlen=0)  # Half of a batch may be on the device.

    def sanitize(self, variant: VariantSpec, cases: Sequence[Case]) -> None:
        """Store what its sanitizers find. One on a GPU cannot be paused, and would hold up others' timings later."""
        builds: dict[str, tuple[VariantSpec, list[Oracle]]] = {}
        with self.turns([variant], cases) as turns:
            for case in cases:
                with suppress(Unsupported):
                    oracle = self.oracle(case)
                    spec = as_on_first_gpu(variant.for_case(case), oracle, self.config)
                    if not over_budget(spec, oracle, self.config):
                        builds.setdefault(content_key(spec.defines, spec.precision), (spec, []))[1].append(oracle)
            for spec, oracles in builds.values():
                Sanitizing(self.config, turns=turns).ahead(spec, oracles, self.results, force=False)

    def findings(self, spec: VariantSpec, case: Case, names: Sequence[str], otherwise: Sequence[str] = ()) -> Findings:
        """What these sanitizers find now, whatever is stored. `Sanitizing.run` says which of them run."""
        with self.turns([spec], [case]) as turns:
            oracle = self.oracle(case)
            sanitizing = Sanitizing(self.config, self.policy.sandbox, turns)
            return sanitizing.run(spec, [oracle.check_shapes(spec.precision), [oracle]], names, otherwise)

    def describe_device(
        self, backend: str, device: str | None = None, parallel: bool = True
    ) -> tuple[str, dict[str, Any]]:
        """Its name, and its facts with its ceilings, from a worker that holds no variant."""
        spec = VariantSpec("", "device", Path.cwd(), backend, "fp32", parallel=parallel, function=print, device=device)
        with self.turns([spec], []) as turns:
            turns.time(on_gpu=False)
            with Worker(spec, self.config, turns=turns) as worker:
                name, kind = worker.open()
                return name, worker.build({}) | worker.ask(Executor.ceilings) | {"kind": kind}

    def _jobs_that_fit(self, cases: Sequence[Case]) -> int:
        """One for each core, or two where half are waiting for a GPU, within half of the memory of each."""
        nbytes = 0
        with self.turns([], cases):
            for case in cases:
                with suppress(NoResult):
                    oracle = self.oracle(case)
                    # Only a reference tells the outputs' size, and an emulator would never need that of a large case.
                    is_quick = oracle.dense_flops < QUICK_FLOPS
                    nbytes = max(nbytes, array_bytes(oracle) if is_quick else 2 * layout_bytes(oracle.input_layout))
        gpus, each = len(chosen_gpus(self.config.gpus)), WORKER_BYTES + COPIES * nbytes
        room = min(memory_cap()[0], gpus * least_memory_bytes() if gpus else math.inf) / 2
        return max(1, min(usable_cores() * (2 if gpus else 1), max(1, gpus) * MOST_JOBS, int(room / each)))

    @contextmanager
    def turns(self, lineup: Sequence[VariantSpec], cases: Sequence[Case], is_alone: bool = False) -> Iterator[Turns]:
        """The locks for work on these, outside `measure`, which takes its own."""
        # OpenCL and OpenACC keep to the first GPU, since they may be running on one that CUDA does not list.
        needs = {BACKENDS[spec.backend].gpu for spec in lineup} - {"never"}
        gpus = chosen_gpus(self.config.gpus)[: 1 if "if any" in needs else None] if needs else []
        has_torch = any(case.ladder.kind.reference_backend != "numpy" for case in cases)
        references_gpu = next(iter(visible_gpus()), None) if has_torch else None
        with running(), unwatched(), Turns(self.config.exclusive, gpus, references_gpu, is_alone) as turns:
            yield turns

    @contextmanager
    def _candidates(
        self, lineup: Sequence[VariantSpec], cases: Sequence[Case], is_alone: bool = False
    ) -> Iterator[tuple[Turns, list[Candidate]]]:
        with self.turns(lineup, cases, is_alone) as turns, ExitStack() as made:
            sandbox = self.policy.sandbox
            if not sandbox and not all(spec.trusted for spec in lineup):
                require_sandbox()
                sandbox = usual_sandbox(self.config, made.enter_context(scratch_folder()))
            yield turns, [made.enter_context(Candidate(spec, self, turns, sandbox)) for spec in lineup]

    def _measure(
        self,
        variants: Sequence[VariantSpec],
        cases: Sequence[Case],
        peers: Sequence[VariantSpec],
        factor: float,
        is_alone: bool,
    ) -> list[Record]:
        on_devices = [on_each_device(spec, self.config) for spec in (*variants, *peers)]
        lineups = [[one] for one in on_devices[0]] if len(on_devices) == 1 else [[own[0] for own in on_devices]]
        found: list[list[Record]] = [[] for _ in on_devices]
        for lineup in lineups:
            with self._candidates(lineup, cases, is_alone) as (turns, candidates):  # One's cases share a worker.
                for case in cases:
                    records = self._stored_or_new(candidates, case, len(variants), factor, turns)
                    for own, record in zip(found, records, strict=False):
                        own.append(record)
                    if self.policy.staged:
                        self.oracles.pop(case.key, None)
        return [combined(records) for records in found if records]

    def _stored_or_new(
        self, candidates: list[Candidate], case: Case, variants: int, factor: float, turns: Turns
    ) -> list[Record]:
        lineup = [candidate.variant.for_case(case) for candidate in candidates]
        label = (variants, factor) if len(lineup) > 1 else None
        known = self.results.find(lineup, case, label) if self.policy.results and not self.policy.force else None
        if known and known.is_final:
            return known.records
        had_neighbours = turns.has_neighbours
        records = self._in_rounds(candidates, case, variants, factor, turns)
        if any(record.worst.cause in FROM_CROWDING for record in records) and (had_neighbours or turns.has_neighbours):
            raise _Crowded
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

    def _in_rounds(
        self, candidates: list[Candidate], case: Case, variants: int, factor: float, turns: Turns
    ) -> list[Record]:
        """Rivals on a CPU are timed again in new processes, until a small difference has shown in each, or has gone."""
        records = self._round(candidates, case, variants, turns)
        timed = [place for place, record in enumerate(records) if record.worst.kernel]

        def is_unsettled(one: int, other: int) -> bool:
            own = slowed(records[one].worst, factor if other >= variants else 1)
            return one < variants and in_doubt(own, records[other].worst)

        while any(is_unsettled(*pair) for pair in combinations(timed, 2)):
            rivals = [candidates[place] for place in timed]
            again = dict(zip(timed, self._round(rivals, case, len(timed), turns), strict=True))
            if failed := {place: record for place, record in again.items() if not record.worst.kernel}:
                return [failed.get(place, record) for place, record in enumerate(records)]
            for place, record in again.items():
                records[place].results = [pooled(records[place].worst, record.worst)]
        return records

    def _round(self, candidates: list[Candidate], case: Case, variants: int, turns: Turns) -> list[Record]:
        def check(group: list[Candidate]) -> list[Candidate]:
            passed = []
            for candidate in group:
                turns.rest()
                passed += [candidate] if candidate.check(case) else []
            return passed

        ready = check(candidates[:variants])
        checked = candidates if ready else candidates[:variants]
        ready += check(checked[variants:])
        if ready:
            self._time(ready, case, turns)
        group = token_hex(4) if sum(bool(candidate.sampler) for candidate in ready) > 1 else ""
        records = [candidate.finish(group) for candidate in checked]
        for candidate in candidates if len(candidates) > 1 else ():
            candidate.close()
        return records

    def _time(self, ready: list[Candidate], case: Case, turns: Turns) -> None:
        turns.time(on_gpu=all(candidate.device.kind == "gpu" for candidate in ready))
        if len(ready) == 1 and ready[0].variant.trusted and not turns.in_batch:  # A batch compares one at a time.
            turns.lend_gpu()
        for candidate in ready:
            candidate.take_device()
        if samplers := [candidate.sampler for candidate in ready if candidate.sampler]:
            sample_together(samplers, self.config, turns)
        turns.rest()
        turns.enter(None)
        turns.work()
