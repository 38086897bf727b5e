"""What `bench`, `kl.bench` and `kl.Harness` do with a variant as a user names it, and with its rivals."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import Any, Literal

from kernel_ladder.arrays import Arrays
from kernel_ladder.backends import is_on_gpu
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError, LadderError, is_machines_fault, said
from kernel_ladder.locks import running, waiting
from kernel_ladder.measure.candidate import interactive
from kernel_ladder.measure.engine import FROM_CROWDING, Engine
from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.strangers import confined, require_own_code, require_sandbox
from kernel_ladder.measure.turns import Item
from kernel_ladder.paths import portable
from kernel_ladder.reads import unwatched
from kernel_ladder.variant.finding import find_variant, function_variant, peers_for
from kernel_ladder.variant.keys import read_keys
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import Case

AnyVariant = Callable[..., Any] | str | Path
Keys = Mapping[str, str | None]  # `precision` and `backend`
# Which peers are interleaved with a variant. With `once`, none is, and it is set against their own times.
Peers = Literal["interleaved", "built in", "built in, or once", "once", "none"]
# How long a peer's time serves: a machine's speed drifts. One that the machine spoilt is taken again sooner.
PEER_LIFE_S, SPOILT_PEER_LIFE_S = 3600, 120


@dataclass
class Judged:
    record: Record
    rival: Record | None = None  # the one that was asked for, or the fastest peer
    peers: list[Record] = field(default_factory=list)  # all that have a time
    outputs: Arrays = field(default_factory=dict)
    expected: Arrays = field(default_factory=dict)  # beside wrong outputs
    is_unread: bool = False  # It is no variant, and its record only says why.


class Bench:
    """Only a single case has rivals."""

    def __init__(self, config: Config, cases: Sequence[Case]) -> None:
        self.config, self.cases, self.engine = config, cases, Engine(config, interactive())
        self._peer_times: dict[object, tuple[float, list[Record]]] = {}  # after the time when they run out
        self._timing_peers = threading.Lock()
        if config.sandbox:
            require_sandbox()
        for case in cases:
            self.engine.oracle(case)  # Bad input is bad even where the variant would be skipped.

    def find(self, variant: AnyVariant, keys: Keys) -> VariantSpec:
        spec = confined(variant_for(self.config, self.cases[0], variant, keys), self.config)
        if not spec.trusted:
            require_own_code(spec)
        return spec

    def check(self, variant: AnyVariant, keys: Keys, force: bool) -> Record:
        with running(), unwatched():
            return self.engine.under(timed=False, force=force).measure([self.find(variant, keys)], self.cases)[0]

    def judge(
        self,
        variant: AnyVariant | VariantSpec,
        against: AnyVariant | None,
        keys: Keys,
        force: bool,
        with_arrays: bool = False,
        peers: Peers = "once",
    ) -> Judged:
        outputs: Arrays = {}
        expected: Arrays = {}

        def keep(of: VariantSpec, got: Arrays, want: Arrays) -> None:
            if replace(of, device=spec.device) == spec:
                outputs.update(got)
                expected.update(want)

        with running(), unwatched():
            spec = variant if isinstance(variant, VariantSpec) else self.find(variant, keys)
            rivals = [] if against is None else [self._rival(against, spec, keys)]
            peers = "none" if rivals or len(self.cases) > 1 else peers
            beside = self._peers(spec) if peers not in ("once", "none") else []
            beside = [peer for peer in beside if peers == "interleaved" or peer.function or peer.problem]
            if peers != "interleaved" and any(is_on_gpu(peer) != is_on_gpu(spec) for peer in beside):
                beside, peers = [], "once"  # Two devices share no drift, so taking turns would only cost time.
            engine = self.engine.under(force=force, on_outputs=keep if with_arrays else None)
            own, *others = engine.measure([spec, *rivals], self.cases, beside)
            if rivals:
                if own.variant == others[0].variant and not callable(against):  # mine.cu against mine.c
                    own.variant, others[0].variant = _label(variant), str(against)
                return Judged(own, others[0], [], outputs, expected)
            if own.worst.kernel and (peers == "once" or (peers == "built in, or once" and not beside)):
                others = self.peer_times(spec)
        timed = [record for record in others if record.worst.kernel]
        return Judged(own, min(timed, key=_kernel_ms, default=None), timed, outputs, expected)

    def judge_each(
        self,
        items: Iterable[Item],
        against: AnyVariant | None,
        keys: Keys,
        force: bool,
        variant_of: Callable[[Any], AnyVariant] = lambda item: item,
        peers: Peers = "once",
    ) -> Iterator[tuple[Item, Judged]]:
        def work(item: Item) -> Judged:
            try:
                spec = self.find(variant_of(item), keys)
            except Exception as error:  # Whatever one file does to a parser is its own failure.
                if is_machines_fault(error):
                    raise
                return self._unread(variant_of(item), error)
            try:
                return self.judge(spec, against, keys, force, peers=peers)
            except FileNotFoundError as error:
                if spec.path.exists():
                    raise
                return self._unread(variant_of(item), error)

        if against is not None:
            with running(), unwatched():
                self.find(against, {})
        return self.engine.side_by_side(work, items, self.cases)

    def peer_times(self, spec: VariantSpec) -> list[Record]:
        """Each is timed by itself, once for all variants, and kept in the cache for other runs."""
        key = spec.for_case(self.cases[0]).precision, spec.follows_case, is_on_gpu(spec)

        def time(peer: VariantSpec) -> Record:
            known = stored.stored(peer, self.cases[0])
            if known and _age_s(known) < PEER_LIFE_S:
                return known
            return stored.under(force=bool(known)).measure([peer], self.cases)[0]

        with waiting(), self._timing_peers, running(), unwatched():
            if key not in self._peer_times or monotonic() > self._peer_times[key][0]:
                stored = self.engine.under(results=self.config.cache("results") / "peers")
                records = [one for _, one in stored.side_by_side(time, self._peers(spec), self.cases)]
                is_spoilt = any(one.worst.disturbed or one.worst.cause in FROM_CROWDING for one in records)
                life_s = SPOILT_PEER_LIFE_S if is_spoilt else PEER_LIFE_S - max(map(_age_s, records), default=0)
                self._peer_times[key] = monotonic() + life_s, records
            return self._peer_times[key][1]

    def _peers(self, spec: VariantSpec) -> list[VariantSpec]:
        peers = peers_for(replace(spec, trusted=True), self.cases[0], self.config)
        return [confined(peer, self.config) for peer in peers]

    def _rival(self, name: AnyVariant, own: VariantSpec, keys: Keys) -> VariantSpec:
        """A function, or another file of the same kind, gets the options too, where its own keys are silent."""
        if callable(name):
            return self.find(name, keys if own.function or own.script else {"precision": keys.get("precision")})
        rival = self.find(name, {})
        if rival.peer or not (rival.file and own.file and rival.file.suffix == own.file.suffix):
            return rival
        stated = read_keys(rival.file)
        return self.find(name, {key: stated.get(key, value) for key, value in keys.items()})

    def _unread(self, variant: AnyVariant, error: Exception) -> Judged:
        case, reason = self.cases[0], str(error) if isinstance(error, LadderError) else said(error)
        result = Result(case.name, case.parameters, "failed", reason, cause="error", fault={"kind": "error"})
        name, now = Path(_label(variant)).stem, datetime.now(UTC).isoformat(timespec="seconds")
        record = Record(case.workload, name, "", "", False, 0, "", now, "", {}, {}, {}, results=[result])
        return Judged(record, is_unread=True)


def variant_for(config: Config, case: Case, variant: AnyVariant, keys: Keys) -> VariantSpec:
    precision, backend = keys.get("precision"), keys.get("backend")
    if callable(variant):
        return function_variant(case.workload, variant, precision or case.precision, backend)
    if not isinstance(variant, str | Path):
        raise InputError(f"a variant is a function, a name or a path, not {variant!r}")
    return find_variant(config, case.ladder, variant, precision, backend)


def _label(variant: AnyVariant | VariantSpec) -> str:
    if isinstance(variant, VariantSpec):
        return portable(variant.path)
    return str(getattr(variant, "__name__", variant))


def _kernel_ms(record: Record) -> float:
    assert record.worst.kernel is not None
    return record.worst.kernel.median_ms


def _age_s(record: Record) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(record.created)).total_seconds()
