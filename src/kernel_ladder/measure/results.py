"""Which results are kept, under which key, and when one still stands."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from kernel_ladder.backends import BACKENDS, machine_key
from kernel_ladder.config import Config
from kernel_ladder.errors import CAUSES, InputError
from kernel_ladder.files import file_digest
from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.measure.strangers import usual_sandbox
from kernel_ladder.paths import portable
from kernel_ladder.reads import Reads, merge, settings
from kernel_ladder.store import Store, StoreEntry
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import Case

# A failure does not depend on these, so changing one gives a wrong kernel no second chance.
TIMING_KEYS = ("time_budget_s", "target_interval", "pass_budget_s", "tolerated_load")


class StoredResult(NamedTuple):
    records: list[Record]  # one for each variant that was measured together, with one result each
    entry: StoreEntry

    @property
    def is_final(self) -> bool:
        return all(is_final(record.worst) for record in self.records)


class Place(NamedTuple):
    store: Store
    asked: object


class ResultStore:
    """Wrong results go to the cache, whoever found them. All results go to `folder`, where there is one.

    `machine` gives a back end's key for the machine that runs it, where that is known already.
    """

    def __init__(
        self,
        config: Config,
        folder: Path | None = None,
        batch: str = "",
        sandbox: Sandbox | None = None,
        machine: Callable[[str], str | None] | None = None,
        sees_machine: bool = True,
    ) -> None:
        self._config, self._folder, self._batch = config, folder, batch
        self._sandbox, self._is_graders = sandbox or usual_sandbox(config), sandbox is not None
        self._machine, self._is_here = cache(machine or partial(machine_key, config=config)), sees_machine

    def find(self, lineup: Sequence[VariantSpec], case: Case, label: object = None) -> StoredResult | None:
        """Of these variants, measured together. A failure that stands comes before any other result."""
        asked = self._asked(lineup, case, label)
        entries = [entry for store in self._stores(lineup) for entry in store.find(asked)] if asked else []
        found = []
        for entry in entries:
            with suppress(InputError):  # A stranger's worker may have filled it with nonsense.
                found.append(StoredResult([Record.from_json(json.dumps(own), "") for own in entry.value], entry))
        return min(found, key=lambda one: (not stands_against(one.records[0].worst), not one.is_final), default=None)

    def keep(
        self, lineup: Sequence[VariantSpec], case: Case, records: Sequence[Record], reads: Reads, label: object = None
    ) -> None:
        """In place of those that `find` would give."""
        if not (asked := self._asked(lineup, case, label)):
            return
        result, known = records[0].worst, self._settings(lineup)
        is_wrong = stands_against(result)
        keys = [*(f"machine {spec.backend}" for spec in lineup), *(() if is_wrong else TIMING_KEYS)]
        keys += ["time_limit_s"] * (result.cause == "time_limit" and lineup[0].trusted)
        keys += ["emulate"] * any(BACKENDS[spec.backend].gpu == "needed" for spec in lineup)
        keys += ["tuning_dir"] * any(spec.tune for spec in lineup)
        keys += ["require_gpu"] * (not is_wrong and any(BACKENDS[spec.backend].gpu != "never" for spec in lineup))
        keys += ["gpus"] * any(BACKENDS[spec.backend].gpu != "never" for spec in lineup)
        reads = merge({}, reads, settings(known, *keys))
        for store in self._stores(lineup):
            older = {entry.path for entry in store.find(asked)}
            if is_wrong or store.folder == self._folder:
                older.discard(store.put(asked, reads, [record.to_document() for record in records]).path)
            for path in older:
                path.unlink(missing_ok=True)

    def place_for(self, spec: VariantSpec, case: Case, label: object) -> Place | None:
        """For what is known of a variant on shapes that `label` names, which several cases may share."""
        stores, ladder = self._stores([spec]), case.ladder.path
        if not (stores and ladder and self._asked([spec], case, label)):
            return None
        about = self._described(spec), portable(ladder), self._config.seed, self._machine(spec.backend), label
        return Place(stores[-1] if spec.trusted else Store(stores[-1].folder / "findings", self._config), about)

    def _stores(self, lineup: Sequence[VariantSpec]) -> list[Store]:
        known = self._settings(lineup)
        own = [Store(self._folder, known, self._batch, self._is_here)] if self._folder else []
        # A submission's result may speak of a hidden case.
        is_private = self._is_graders and not all(spec.trusted for spec in lineup)
        return own if is_private else [*own, Store(self._config.cache("results"), known, sees_machine=self._is_here)]

    def _settings(self, lineup: Sequence[VariantSpec]) -> dict[str, Any]:
        return {**self._config, **{f"machine {spec.backend}": self._machine(spec.backend) for spec in lineup}}

    def _asked(self, lineup: Sequence[VariantSpec], case: Case, label: object) -> object:
        """None for a class or a function from Python, whose code may be in no file."""
        if not case.ladder.path or any(spec.function and not spec.function_files for spec in lineup):
            return None
        return [self._described(spec) for spec in lineup], case.key, self._config.seed, label

    def _described(self, spec: VariantSpec) -> object:
        keys = {name: value for name, value in vars(spec).items() if name not in ("function", "function_files")}
        places = {name: value for name, value in keys.items() if isinstance(value, Path)}
        if spec.trusted:
            return keys | {name: portable(path) for name, path in places.items()}
        inside = {name: str(path).removeprefix(str(spec.folder)) for name, path in places.items()}
        files = (path for own in self._sandbox.shown(spec) for path in (own, *own.rglob("*")) if path.is_file())
        digests = {str(path).removeprefix(f"{spec.folder}/"): file_digest(path) for path in files}
        return keys | inside, digests, self._sandbox.rules


def stands_against(result: Result) -> bool:
    """Once wrong, always wrong: a later pass of the same code is luck."""
    return result.cause in CAUSES and CAUSES[result.cause] in (("incorrect", True), ("failed", True))


def is_final(result: Result) -> bool:
    """What the machine caused is tried again."""
    return CAUSES[result.cause][1] if result.cause in CAUSES else not result.disturbed


def combined(records: Sequence[Record]) -> Record:
    """One variant's results as one record. One that was built with other defines than the newest says so."""
    by_age = sorted(records, key=lambda record: record.created)
    devices = {name: facts for record in by_age for name, facts in record.devices.items()}
    results = []
    for record in records:
        for result in record.results:
            own = record.devices.get(result.device, {}).get("defines")
            is_tuned_apart = result.kernel and own != devices[result.device].get("defines")
            results.append(
                replace(result, conditions={**result.conditions, "defines": own}) if is_tuned_apart else result
            )
    return replace(by_age[-1], devices=devices, results=results)
