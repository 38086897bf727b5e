"""The plan of a run: for each record, the cases that it keeps and those that are due."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kernel_ladder.data import arrays_path, check_dataset
from kernel_ladder.errors import InputError, choose
from kernel_ladder.files import content_key, write_text
from kernel_ladder.pipeline import selection
from kernel_ladder.pipeline.keys import case_key, dataset_of, variant_key
from kernel_ladder.pipeline.ledger import ORDERS, STATE, Ledger, record_path
from kernel_ladder.pipeline.machine import lacks_gpu, machine_key, node_key, node_kind
from kernel_ladder.pipeline.request import Request
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case, list_cases, workload_names
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.sources import source_files
from kernel_ladder.spec.variants import VariantSpec, list_variants


@dataclass
class Benchmark:
    """The job that writes results/<name>.json."""

    name: str
    spec: VariantSpec
    section: str  # of the config, where its cases are
    cases: list[Case]  # all that the record will hold
    keys: dict[str, str]
    selected: list[str]
    due: list[str]
    attempt: int
    build_key: str
    runs_here: bool  # False if all it can do is to record that there is no GPU


class Plan:
    def __init__(self, config: Config, request: Request) -> None:
        self.config, self.request = config, request
        self.specs = list_variants(config)
        self._machine_key = cache(lambda backend: machine_key(backend, config))
        self._cases = {
            (section, workload): list_cases(config, workload, section)
            for section in selection.SECTIONS
            for workload in workload_names(config)
        }
        self._case_keys: dict[str, tuple[Case, str]] = {}
        self.benchmarks: dict[str, Benchmark] = {}
        self.records: list[str] = []  # for the report: those asked for, and all others that are up to date
        self.sweep_records: list[str] = []

        chosen = self._choose()
        case_names = selection.chosen_cases(config)
        self._check_datasets(chosen, case_names)
        for section in selection.SECTIONS:
            for spec in self.specs:
                self._add(section, spec, case_names if (section, spec) in chosen else set())
        if not self.benchmarks:
            raise InputError("nothing to run: the targets, workloads, variants and cases have nothing in common")

    @property
    def shortcuts(self) -> list[str]:
        """The targets that name workloads and variants, as they were spelt."""
        asked = [*self.request.targets, *self.request.forced]
        named = [target for target in asked if selection.named_by([target], self.specs)]
        return list(dict.fromkeys([*workload_names(self.config), *named]))

    @property
    def selected_records(self) -> list[str]:
        return [str(record_path(name)) for name in self.benchmarks]

    @property
    def name_pattern(self) -> str:
        """No rule can make any other record, so the report reads the others as they are."""
        return "|".join(map(re.escape, self.benchmarks))

    def check_targets(self, rules: Iterable[str]) -> None:
        names = {name for spec in self.specs for name in selection.target_names(spec)}
        for target in [*self.request.targets, *self.request.forced]:
            if target not in rules and not re.search(r"[/.]", target):
                close = choose("target", target, names | {"all", "data", "sweeps"})
                raise InputError(f"write the target {target!r} as {close!r}")

    def sources(self, name: str) -> list[str]:
        return [str(path) for path in source_files(self.benchmarks[name].spec)]

    def build_data(self, name: str) -> list[str]:
        """A variant that compiles for each shape needs the data that the shapes come from."""
        job = self.benchmarks[name]
        cases = job.cases if job.spec.jit else []
        return [path for case in cases for path in self.case_data(self._case_id(job.section, case))]

    def preparations(self, name: str) -> list[str]:
        """What must be ready before the machine is handed to this benchmark."""
        job = self.benchmarks[name]
        if not job.runs_here:
            return []
        references = [f"{STATE}/references/{self._case_id(job.section, case)}.done" for case in job.cases]
        builds_ahead = (job.spec.source or job.spec.jit) and not self.request.on_cluster
        return [f"{STATE}/builds/{name}.done", *references] if builds_ahead else references

    def gpus(self, name: str) -> int:
        return int(BACKENDS[self.benchmarks[name].spec.backend].needs_gpu)

    def threads(self, name: str, cores: int) -> int:
        """Every core, so that nothing runs beside a timed job. On a cluster, Slurm sees to that."""
        return cores if self.benchmarks[name].runs_here and not self.request.on_cluster else 1

    @property
    def node_kinds(self) -> list[str]:
        return sorted({node_kind(job.spec.backend) for job in self.benchmarks.values()})

    def case_key(self, case_id: str) -> str:
        return self._case_keys[case_id][1]

    def case_data(self, case_id: str) -> list[str]:
        dataset = dataset_of(self._case_keys[case_id][0], self.config)
        return [str(arrays_path(dataset))] if dataset else []

    def backdate_due_records(self) -> None:
        """Snakemake overlooks a changed parameter once .snakemake is deleted, but never an outdated file."""
        for name, job in self.benchmarks.items():
            if job.due and record_path(name).is_file():
                os.utime(record_path(name), (1, 1))

    def write_orders(self, forced_outputs: Iterable[str]) -> None:
        """Jobs read this file, so none of the user's text passes through a shell."""
        forced = set(forced_outputs)
        datasets = {dataset_of(case, self.config) for job in self.benchmarks.values() for case in job.cases}
        orders: dict[str, Any] = {
            "config": {**self.config, "dataset_arrays": {name: str(arrays_path(name)) for name in datasets if name}},
            "request": asdict(self.request),
            "records": self.selected_records,
            "cases": {case_id: [case.workload, case.parameters] for case_id, (case, _) in self._case_keys.items()},
            "benchmarks": {
                name: {
                    "folder": str(job.spec.folder),
                    "workload": job.spec.workload,
                    "section": job.section,
                    "keys": job.keys,
                    "selected": job.selected,
                    "due": job.selected if str(record_path(name)) in forced else job.due,
                    "attempt": job.attempt,
                }
                for name, job in self.benchmarks.items()
            },
        }
        write_text(ORDERS, json.dumps(orders, indent=1))

    def _choose(self) -> list[tuple[str, VariantSpec]]:
        targets = self.request.targets
        offered = selection.chosen_variants(self.config, self.specs)
        is_named = bool(selection.named_by(targets, self.specs))
        named = selection.named_by(targets, offered) if is_named else offered
        chosen = []
        if "sweeps" in targets:
            swept = selection.swept_variants(self.config, self.specs)
            asked = named if self.config["variants"] else [spec for spec in named if spec in swept]
            chosen += [("sweeps", spec) for spec in asked]
        if "all" in targets or "sweeps" not in targets:
            chosen += [("parameters", spec) for spec in (offered if "all" in targets else named)]
        files = {Path(target) for target in targets}
        by_file = [
            (section, spec)
            for section in selection.SECTIONS
            for spec in self.specs
            if record_path(_job_name(section, spec)) in files
        ]
        return chosen + by_file

    def _check_datasets(self, chosen: list[tuple[str, VariantSpec]], case_names: set[str]) -> None:
        cases = [case for section, spec in chosen for case in self._cases[section, spec.workload]]
        names = [dataset_of(case, self.config) for case in cases if case.name in case_names]
        if "data" in self.request.targets:
            names.append(self.config["dataset"])
        for name in dict.fromkeys(filter(None, names)):
            check_dataset(name, self.config)

    def _add(self, section: str, spec: VariantSpec, case_names: set[str]) -> None:
        name, cases = _job_name(section, spec), self._cases[section, spec.workload]
        selected = [case.name for case in cases if case.name in case_names]
        exists = record_path(name).is_file()
        if not selected and not exists:
            return
        ledger, own_key = Ledger.load(name), variant_key(spec, self.config)
        keys = {case.name: content_key(own_key, self.case_key(self._case_id(section, case))) for case in cases}
        machine = node_key(spec.backend, ledger) if self.request.on_cluster else self._machine_key(spec.backend)
        is_usable = (exists or ledger.unfinished) and ledger.machine == machine
        kept = [case for case, key in keys.items() if is_usable and ledger.keys.get(case) == key]
        is_whole = bool(kept) and set(kept) == set(ledger.keys)
        if section == "parameters" and (selected or is_whole):
            self.records.append(str(record_path(name)))
        if not selected:
            return
        if section == "sweeps":
            self.sweep_records.append(str(record_path(name)))
        # Braces mark a wildcard, and a cluster's executor pastes the name into a shell command.
        if unusable := re.search(r"[^\w.+-]" if self.request.on_cluster else "[{}]", spec.name):
            raise InputError(f"{spec.folder}: Snakemake cannot take {unusable[0]!r} in a variant's name; rename it")

        again = selection.named_by(self.request.forced, [spec]) or (ledger.lacks_gpu and self.config["require_gpu"])
        due = [case for case in selected if again or case not in kept or case in ledger.failed]
        held = [case for case in cases if case.name in selected or case.name in kept]
        self.benchmarks[name] = Benchmark(
            name=name,
            spec=spec,
            section=section,
            cases=held,
            keys={case.name: keys[case.name] for case in held},
            selected=selected,
            due=due,
            attempt=ledger.attempt + bool(due or not is_whole),
            build_key=content_key(own_key, machine),
            runs_here=self.request.on_cluster or not (BACKENDS[spec.backend].needs_gpu and lacks_gpu()),
        )

    def _case_id(self, section: str, case: Case) -> str:
        """A name for the case that is safe in a path."""
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", case.name)[:40]
        case_id = f"{case.workload}-{readable}-{content_key(section, case.name)[:6]}"
        if case_id not in self._case_keys:
            self._case_keys[case_id] = case, case_key(case, self.config)
        return case_id


def _job_name(section: str, spec: VariantSpec) -> str:
    return f"{'sweeps/' if section == 'sweeps' else ''}{spec.workload}/{spec.name}"
