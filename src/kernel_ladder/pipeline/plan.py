"""The input functions of the rules. A job's output is its folder of the store, so work is due when that is missing."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from kernel_ladder.arrays import ceil_div
from kernel_ladder.backends import EMULATOR, can_run, devices_for, machine_key
from kernel_ladder.backends.cuda.cards import chosen_gpus, least_memory_bytes
from kernel_ladder.config import Config
from kernel_ladder.data import arrays_path, check_dataset
from kernel_ladder.data.dataset import folder_name, known_name, source_path
from kernel_ladder.errors import InputError, choose
from kernel_ladder.files import content_key, file_digest
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.results import ResultStore, combined, is_final
from kernel_ladder.measure.strangers import require_sandbox
from kernel_ladder.paths import PACKAGE, ROOT
from kernel_ladder.pipeline.selection import (
    AGAIN,
    IN_SET,
    MAIN,
    OPTIONAL,
    RECORD_DIGEST,
    STATE,
    Benchmark,
    Selection,
    asks_for_gpu,
    named_by,
    noted_machine,
    plain,
    read_record,
    stored_records,
)
from kernel_ladder.pipeline.workarounds import Request, one_line_errors
from kernel_ladder.store import harness_key
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload import files_read
from kernel_ladder.workload.cases import Case, selected_cases
from kernel_ladder.workload.memory import memory_cap

CORES_TO_SPARE, BUILDER_BYTES = 8, 1e9
# The driver opens their contexts one at a time. PyTorch gets one, as its code depends on the shapes that came before.
BUILDERS = {"cuda": 2, "jax": 4}
MOST_JOBS, JOB_BYTES, JOB_GPU_BYTES = 16, 6e9, 4e9  # of the timed jobs that are under way at once, for each GPU
SKIPPED = "-skipped"  # follows the key of a job that has no GPU to run on


class _Found(NamedTuple):
    """What the store has for a benchmark, as things stand."""

    records: dict[str, list[Record]]  # by case
    is_shown: bool  # its record holds just these


class Plan:
    """`read_request` is first called while Snakemake builds its graph, when the targets are known."""

    def __init__(self, config: Config, read_request: Callable[[], Request]) -> None:
        self.config, self._read_request = config, read_request
        self.selection = Selection(config)
        self._by_id = {job.id: job for job in self.selection.benchmarks}
        self._by_name = {job.name: job for job in self.selection.benchmarks}
        # Each answer must stay the same while jobs change the files that it came from.
        self._machine = cache(lambda backend: machine_key(backend, config))
        self._devices = cache(lambda job: devices_for(job.spec, config))
        self._runs = cache(lambda job: bool(self.request.place) or can_run(job.spec, config))
        self._check_dataset = cache(lambda name: None if self.request.on_node else check_dataset(name, config))
        self._reference_key = cache(self._take_reference_key)
        self._found = cache(self._look_up)
        self._batch = cache(self._choose_batch)

    @cached_property
    def request(self) -> Request:
        return self._read_request()

    @cached_property
    def chosen(self) -> dict[Benchmark, None]:
        return dict.fromkeys(self.selection.chosen(self.request.targets))

    @property
    def record_pattern(self) -> str:
        workloads = {re.escape(job.name.split("/")[0]) for job in self.selection.benchmarks if job.section == MAIN}
        return f"(?:(?:{'|'.join(OPTIONAL)})/)?(?:{'|'.join(sorted(workloads))})/[^/]+"

    @one_line_errors()
    def timed(self, name: str) -> dict[str, str]:
        """The outputs of the job that makes results/<name>.json."""
        job = self._by_name.get(name) or self._by_name[choose("record", name, self._by_name)]
        return {"batch": str(self._batch(job)), "record": f"{STATE}/records/{job.id}/{self._batch(job).name}.json"}

    def arguments(self, variant: str) -> list[str]:
        job = self._by_id[variant]
        workload, origin = str(self.selection.ladders[job.spec.workload].path), IN_SET if job.spec.in_set else "alone"
        return [job.section, workload, _address(job.spec), job.spec.name, origin]

    @one_line_errors()
    def preparations(self, variant: str) -> list[str]:
        """What must be ready before the machine is handed to this benchmark."""
        job = self._by_id[variant]
        if not self._runs(job):
            return []
        if not job.spec.trusted and not self.request.place:
            require_sandbox()
        folder = f"{STATE}/references/{job.section}/{plain(job.spec.workload)}"
        # A suite's problem may crash or take all the memory, which must stop no other. Its timed jobs meet that alone.
        # The emulator has no use for a large case's answer.
        is_alone = self.selection.ladders[job.spec.workload].suite or self._is_emulated(job)
        cases = [] if is_alone else self._held(job)
        keys = {case.name: self._reference_key(job.section, job.spec.workload, case.name) for case in cases}
        ready = [f"{folder}/{plain(name)}/{key}.done" for name, key in keys.items()]
        if (job.spec.source or job.spec.jit) and not (self.request.on_cluster or self._is_emulated(job)):
            ready.append(f"{STATE}/builds/{variant}.done")
        return [*ready, *self.variant_data(variant)]

    @one_line_errors()
    def variant_data(self, variant: str) -> list[str]:
        return self._arrays(self._held(self._by_id[variant]))

    @one_line_errors()
    def case_data(self, section: str, workload: str, case: str) -> list[str]:
        return self._arrays([self._case(section, workload, case)])

    def case_arguments(self, section: str, workload: str, case: str) -> list[str]:
        """They end with the variants that are waiting for this reference."""
        found = self._case(section, workload, case)
        users = [] if self.request.on_node else self._users.get((section, found.workload), [])
        return [section, str(found.ladder.path), found.name, *users]

    @one_line_errors()
    def dataset(self, name: str) -> str:
        """The file that stands for a dataset's arrays. A user's dataset is checked first."""
        self._check_dataset(name)
        return str(arrays_path(name))

    def dataset_source(self, folder: str) -> str:
        if folder == folder_name(self.config.dataset):
            self.dataset(self.config.dataset)
        return f"data/sources/{folder}.json"

    def threads(self, variant: str, cores: int) -> int:
        """A share of the cores, so that jobs check side by side. The locks keep their timings apart, or Slurm does.

        With neither, a timed job takes every core.
        """
        if self.request.on_cluster or not self._runs(job := self._by_id[variant]) or self._is_emulated(job):
            return 1
        if not self.config.exclusive:
            return cores
        on_gpus = max(1, len(chosen_gpus(self.config.gpus))) * min(MOST_JOBS, least_memory_bytes() / JOB_GPU_BYTES)
        return ceil_div(cores, max(1, int(min(on_gpus, memory_cap()[0] / JOB_BYTES))))

    def builders(self, variant: str, cores: int) -> int:
        """How many of its cases a variant compiles at a time."""
        wanted = BUILDERS.get(self._by_id[variant].spec.backend, 1)
        return wanted if cores >= CORES_TO_SPARE and memory_cap()[0] >= cores * wanted * BUILDER_BYTES else 1

    def gpus(self, variant: str) -> int:
        job = self._by_id[variant]
        return int(asks_for_gpu(job.spec, self.config) and not self._is_emulated(job))

    def compiles_late(self, variant: str) -> bool:
        return self._by_id[variant].spec.jit

    @one_line_errors()
    def node_kinds(self) -> list[str]:
        return sorted({"gpu" if self.gpus(job.id) else "cpu" for job in self.chosen})

    @one_line_errors()
    def selected_records(self) -> list[str]:
        return [str(job.record) for job in self.chosen]

    @one_line_errors()
    def batches(self) -> list[str]:
        return [str(self._batch(job)) for job in self.chosen]

    def shown_records(self, section: str = MAIN) -> list[str]:
        return [str(job.record) for job in self._shown if job.section == section]

    @one_line_errors()
    def optional_summaries(self) -> list[str]:
        ran = {job.section for job in self.chosen}
        return [f"results/{name}/summary.csv" for name in OPTIONAL if name in ran or Path("results", name).is_dir()]

    @one_line_errors()
    def report_mark(self) -> str:
        return f"{STATE}/report/{self._report_key}.ready"

    @cached_property
    def _report_key(self) -> str:
        others = [job.record for job in self._shown if job not in self.chosen]
        code = [path for path in sorted((PACKAGE / "report").rglob("*")) if "__pycache__" not in path.parts]
        folders = (Path("results/profiles"), ROOT / "results" / "published")
        extras = [path for folder in folders for path in sorted(folder.rglob("*.json"))]
        return content_key(self.batches(), others, _digests([*others, *code, *extras]))[:12]

    @cached_property
    def _shown(self) -> list[Benchmark]:
        """For the report: those asked for, and all others whose records are up to date."""
        return [job for job in self.selection.benchmarks if job in self.chosen or self._is_up_to_date(job)]

    @cached_property
    def _forced(self) -> set[Benchmark]:
        return set(self.chosen if self.request.forces_all else named_by(self.request.forced, self.chosen))

    @cached_property
    def _users(self) -> dict[tuple[str, str], list[str]]:
        users: dict[tuple[str, str], list[str]] = {}
        for job in filter(self._runs, self.chosen):
            if not self._is_emulated(job):
                users.setdefault((job.section, job.spec.workload), []).append(_address(job.spec))
        return users

    def _choose_batch(self, job: Benchmark) -> Path:
        """The last job's folder while its record is up to date. Otherwise a new one, for what the store lacks."""
        found, selected = self._found(job), self._selected(job)
        if not selected and not found.records:
            raise InputError(f"nothing to run: `cases` selects no case of {job.name}")
        done = max(job.store.glob(f"*/{RECORD_DIGEST}"), key=lambda path: path.stat().st_mtime_ns, default=None)
        again = job in self._forced or (done and not job.record.exists())
        results = [record.worst for case in selected for record in found.records.get(case.name, ())]
        is_whole = all(case.name in found.records for case in selected) and all(map(is_final, results))
        if done and found.is_shown and is_whole and not again:
            return done.parent
        key = content_key(sorted(path.name for path in job.store.glob("*")), [case.key for case in selected])[:12]
        return job.store / f"{key}{AGAIN if again else ''}{'' if self._runs(job) else SKIPPED}"

    def _look_up(self, job: Benchmark) -> _Found:
        place, cases = self.request.place, self.selection.cases(job.section, job.spec.workload)
        if place:
            machine, devices = noted_machine(job, place, self.config)
        else:
            machine, devices = self._machine(job.spec.backend), self._devices(job)
        results = ResultStore(self.config, job.store, "*", machine=lambda _: machine, sees_machine=not place)
        for case in cases if job.store.is_dir() else ():
            with suppress(*([] if case in self._selected(job) else [InputError])):
                self._arrays([case])  # A user's dataset is looked at first, since results depend on its state.
        stored = {case.name: stored_records(results, job.spec, case, devices) for case in cases if job.store.is_dir()}
        records = {name: own for name, own in stored.items() if own}
        each = [record for own in records.values() for record in own]
        return _Found(records, bool(each) and read_record(job.record) == combined(each))

    def _is_up_to_date(self, job: Benchmark) -> bool:
        with suppress(InputError):
            return job.record.is_file() and self._found(job).is_shown
        return False

    def _take_reference_key(self, section: str, workload: str, name: str) -> str:
        """It only says when the answers are worth making ahead. A timed job makes any that are stale itself."""
        case = self._case(section, workload, plain(name))
        datasets = [source_path(one) for one in self._datasets(case) if self.dataset(one) and not known_name(one)]
        files = [*case.ladder.code_files, *files_read(case.instance()), *case.array_files.values(), *datasets]
        return content_key(case.key, self._arrays([case]), self.config.seed, _digests(files), harness_key())[:12]

    def _datasets(self, case: Case) -> list[str]:
        return [name or self.config.dataset for name in case.instance().datasets()]

    def _selected(self, job: Benchmark) -> list[Case]:
        return selected_cases(self.config, self.selection.cases(job.section, job.spec.workload))

    def _held(self, job: Benchmark) -> list[Case]:
        """All that its record will hold. These, unlike the cases that are due, are the same on the next run."""
        selected, stored = self._selected(job), self._found(job).records
        cases = self.selection.cases(job.section, job.spec.workload)
        return [case for case in cases if case in selected or case.name in stored]

    def _case(self, section: str, workload: str, case: str) -> Case:
        cases = self.selection.cases(section, self._workloads_by_id[workload])
        return next(found for found in cases if plain(found.name) == case)

    @cached_property
    def _workloads_by_id(self) -> dict[str, str]:
        return {plain(name): name for name in self.selection.ladders}

    def _is_emulated(self, job: Benchmark) -> bool:
        return not self.request.place and self._devices(job) == [EMULATOR]

    def _arrays(self, cases: list[Case]) -> list[str]:
        return sorted({self.dataset(name) for case in cases for name in self._datasets(case)})


def _address(spec: VariantSpec) -> str:
    """A path where there is one, so that no job reads the hundreds of ladders that `kernel_dirs` may hold."""
    return spec.name if spec.function or spec.path == spec.problem else str(spec.path)


def _digests(paths: Iterable[Path]) -> list[str | None]:
    return [file_digest(path) if path.is_file() else None for path in paths]
