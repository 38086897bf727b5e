"""The input functions of the rules. A key is part of a file's name, so work is due when its file is missing."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from kernel_ladder.data import arrays_path, check_dataset
from kernel_ladder.data.dataset import folder_name
from kernel_ladder.errors import InputError, choose
from kernel_ladder.files import content_key
from kernel_ladder.measure.record import Record
from kernel_ladder.paths import PACKAGE, ROOT
from kernel_ladder.pipeline import keys, store
from kernel_ladder.pipeline.selection import MAIN, OPTIONAL, Benchmark, Selection, named_by, plain
from kernel_ladder.pipeline.store import STATE
from kernel_ladder.pipeline.workarounds import Request, one_line_errors
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case, selected_cases
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

CORES_TO_SPARE, GPU_JOBS, HELPER_CORES = 8, 4, 4
AGAIN = "-again"  # ends the key of a job that is to time its cases even where they are stored
SKIPPED = "-skipped"  # follows the key of a job that has no GPU to run on


@dataclass(frozen=True)
class _Found:
    """What the store has for a benchmark, as things stand."""

    keys: dict[str, str]
    entries: dict[str, Record]
    is_shown: bool  # its record holds just these entries


class Plan:
    """`read_request` is first called while Snakemake builds its graph, when the targets are known."""

    def __init__(self, config: Config, read_request: Callable[[], Request]) -> None:
        self.config, self._read_request = config, read_request
        self.selection = Selection(config)
        self._by_id = {job.id: job for job in self.selection.benchmarks}
        self._by_name = {job.name: job for job in self.selection.benchmarks}
        # Each answer must stay the same while jobs change the files that it came from.
        self._machine_key = cache(lambda backend: keys.machine_key(backend, config))
        self._check_dataset = cache(lambda name: None if self.request.on_node else check_dataset(name, config))
        self._case_keys = cache(self._take_case_keys)
        self._found = cache(self._look_up)
        self._timed = cache(self._timed_file)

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
    def timed(self, name: str) -> str:
        """The output of `benchmark` that results/<name>.json is a copy of."""
        return str(self._timed(self._by_name.get(name) or self._by_name[choose("record", name, self._by_name)]))

    def arguments(self, variant: str) -> list[str]:
        job = self._by_id[variant]
        return [job.section, str(self.selection.ladders[job.spec.workload].path), _address(job.spec), job.spec.name]

    @one_line_errors()
    def preparations(self, variant: str) -> list[str]:
        """What must be ready before the machine is handed to this benchmark."""
        job = self._by_id[variant]
        if not self._runs(job):
            return []
        folder = f"{STATE}/references/{job.section}/{plain(job.spec.workload)}"
        case_keys = self._case_keys(job.section, job.spec.workload)
        # A suite's problem may crash or take all the memory, which must stop no other. Its timed jobs meet that alone.
        cases = [] if self.selection.ladders[job.spec.workload].suite else self._held(job)
        ready = [f"{folder}/{plain(case.name)}/{case_keys[case.name][:12]}.done" for case in cases]
        if (job.spec.source or job.spec.jit) and not self.request.on_cluster:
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
        if folder == folder_name(self.config["dataset"]):
            self.dataset(self.config["dataset"])
        return f"data/sources/{folder}.json"

    def threads(self, variant: str, cores: int) -> int:
        """Every core, so that nothing runs beside a timed job. On a cluster, Slurm sees to that.

        With cores to spare, a GPU's job takes a share, so that the next ones get ready while they wait their turn.
        """
        job = self._by_id[variant]
        if self.request.on_cluster or not self._runs(job):
            return 1
        is_on_gpu = self.gpus(variant) and (not job.spec.runs_without_gpu or keys.has_gpu(job.spec.backend))
        return max(HELPER_CORES, cores // GPU_JOBS) if is_on_gpu and cores >= CORES_TO_SPARE else cores

    def helpers(self, variant: str, cores: int) -> int:
        """How many of its cases a job gets ready at a time before its turn; none, without cores to spare."""
        return self.threads(variant, cores) // HELPER_CORES if cores >= CORES_TO_SPARE else 0

    def builders(self, variant: str, cores: int) -> int:
        """How many of its cases a variant compiles at a time. PyTorch's code depends on the shapes that came before."""
        spec = self._by_id[variant].spec
        return HELPER_CORES if spec.jit and spec.backend != "torch" and cores >= CORES_TO_SPARE else 1

    def gpus(self, variant: str) -> int:
        return int(BACKENDS[self._by_id[variant].spec.backend].needs_gpu)

    def compiles_late(self, variant: str) -> bool:
        return self._by_id[variant].spec.jit

    @one_line_errors()
    def node_kinds(self) -> list[str]:
        return sorted({"gpu" if self.gpus(job.id) else "cpu" for job in self.chosen})

    @one_line_errors()
    def selected_records(self) -> list[str]:
        return [str(job.record) for job in self.chosen]

    @one_line_errors()
    def timed_files(self) -> list[str]:
        return [str(self._timed(job)) for job in self.chosen]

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
        return content_key(self.timed_files(), others, keys.files_key([*others, *code, *extras]))[:12]

    @cached_property
    def _shown(self) -> list[Benchmark]:
        """For the report: those asked for, and all others whose records still hold."""
        return [job for job in self.selection.benchmarks if job in self.chosen or self._still_holds(job)]

    @cached_property
    def _forced(self) -> set[Benchmark]:
        return set(self.chosen if self.request.forces_all else named_by(self.request.forced, self.chosen))

    @cached_property
    def _users(self) -> dict[tuple[str, str], list[str]]:
        users: dict[tuple[str, str], list[str]] = {}
        for job in filter(self._runs, self.chosen):
            users.setdefault((job.section, job.spec.workload), []).append(_address(job.spec))
        return users

    def _timed_file(self, job: Benchmark) -> Path:
        """The last one while it holds. Otherwise a new one, whose job finds in the store what it need not time."""
        folder, found, selected = store.timed_folder(job), self._found(job), self._selected(job)
        if not selected and not found.entries:
            raise InputError(f"nothing to run: `cases` selects no case of {job.name}")
        last = max(folder.glob("[!.]*.json"), key=lambda path: path.stat().st_mtime_ns, default=None)
        again = job in self._forced or (last and not job.record.exists())
        if last and found.is_shown and not again and not store.due(selected, found.entries):
            return last
        key = content_key(found.keys, last)[:12] + (AGAIN if again else "")
        return folder / f"{key}{'' if self._runs(job) else SKIPPED}.json"

    def _look_up(self, job: Benchmark) -> _Found:
        place = self.request.place
        machine = store.noted_machine(job, place, self.config) if place else self._machine_key(job.spec.backend)
        wanted = keys.result_keys(job.spec, self._case_keys(job.section, job.spec.workload), machine, self.config)
        entries = store.load(job, wanted)
        is_shown = bool(entries) and store.read(job.record) == store.put_together(list(entries.values()))
        return _Found(wanted, entries, is_shown)

    def _still_holds(self, job: Benchmark) -> bool:
        with suppress(InputError):
            return job.record.is_file() and self._found(job).is_shown
        return False

    def _take_case_keys(self, section: str, workload: str) -> dict[str, str]:
        return keys.case_keys(self.selection.cases(section, workload), self.config, self._check_dataset)

    def _selected(self, job: Benchmark) -> list[Case]:
        return selected_cases(self.config, self.selection.cases(job.section, job.spec.workload))

    def _held(self, job: Benchmark) -> list[Case]:
        """All that its record will hold. These, unlike the cases that are due, are the same on the next run."""
        selected, stored = self._selected(job), self._found(job).entries
        cases = self.selection.cases(job.section, job.spec.workload)
        return [case for case in cases if case in selected or case.name in stored]

    def _case(self, section: str, workload: str, case: str) -> Case:
        cases = self.selection.cases(section, self._workloads_by_id[workload])
        return next(found for found in cases if plain(found.name) == case)

    @cached_property
    def _workloads_by_id(self) -> dict[str, str]:
        return {plain(name): name for name in self.selection.ladders}

    def _arrays(self, cases: list[Case]) -> list[str]:
        return sorted({self.dataset(name) for case in cases for name in keys.dataset_names(case, self.config)})

    def _runs(self, job: Benchmark) -> bool:
        return bool(self.request.place) or not keys.lacks_gpu(job.spec)


def _address(spec: VariantSpec) -> str:
    """A path where there is one, so that no job reads the hundreds of ladders that `kernel_dirs` may hold."""
    return spec.name if spec.function or spec.path == spec.problem else str(spec.path)
