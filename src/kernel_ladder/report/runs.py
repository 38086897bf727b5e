"""A run: the records, sweeps and profiles in one results folder."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_ladder.errors import InputError
from kernel_ladder.files import file_sha256
from kernel_ladder.measure.record import Record
from kernel_ladder.paths import ROOT
from kernel_ladder.report.rows import Row, by_case, make_rows
from kernel_ladder.spec.config import load_config

PUBLISHED = Path("results/published")
REFERENCE_RUN = ROOT / PUBLISHED / "h100"
# The pipeline's list of the records that are up to date. Earlier runs may have left others beside them.
CURRENT = ".current"
PROFILE_KEYS = {"workload", "variant", "case", "device", "source_sha256", "kernels"}


@dataclass
class Run:
    name: str
    records: list[Record]
    sweeps: list[Record] = field(default_factory=list)
    profiles: list[dict[str, Any]] = field(default_factory=list)
    is_reference: bool = False  # shipped with the project, and not measured by the reader

    @cached_property
    def rows(self) -> list[Row]:
        return make_rows(self.records)

    @cached_property
    def sweep_rows(self) -> list[Row]:
        """The points of the `sweeps` target, and those of ordinary cases that list several values."""
        return [row for row in self.all_rows if row.result.sweep]

    @cached_property
    def all_rows(self) -> list[Row]:
        return self.rows + make_rows(self.sweeps)

    @property
    def label(self) -> str:
        return f"published {self.name}" if self.is_reference else self.name

    @property
    def has_gpu(self) -> bool:
        return any(row.kind == "gpu" for row in self.rows)

    @property
    def hardware(self) -> list[str]:
        """The devices that ran, the CPU last."""
        rows = sorted((row for row in self.all_rows if row.is_ranked), key=lambda row: row.kind == "cpu")
        return list(dict.fromkeys(row.result.device for row in rows))

    @property
    def date(self) -> str:
        return max(record.created for record in self.records + self.sweeps)[:10]


def load_run(path: Path, record_paths: Sequence[Path] | None = None) -> Run:
    """The run in a results folder, or in one record. `record_paths` stands in for the folder's own records."""
    if path.is_file():
        return Run(path.stem, [Record.load(path)])
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    run = Run(
        name=path.resolve().name,
        records=load_records(_current_files(path) if record_paths is None else record_paths),
        sweeps=load_records(_files(path / "sweeps")),
        profiles=[_load_profile(file) for file in _files(path / "profiles")],
    )
    if not run.records and not run.sweeps:
        raise InputError(f"{path} holds no records: expected files such as {path / 'gemm' / 'naive.json'}")
    return run


def load_runs(folders: Sequence[Path]) -> list[Run]:
    """Runs with names that tell them apart: `a/results` and `b/results` become `a` and `b`."""
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    runs = [load_run(path) for path in paths]
    for names in ([run.name for run in runs], [path.parent.name for path in paths]):
        if len(set(names)) == len(names):
            return [replace(run, name=name) for run, name in zip(runs, names, strict=True)]
    return [replace(run, name=f"{run.name} {place}") for place, run in enumerate(runs, 1)]


def load_records(paths: Iterable[Path]) -> list[Record]:
    """In the order of the ladder, with peers last."""
    order = {workload: place for place, workload in enumerate(_workloads())}
    return sorted(
        map(Record.load, paths),
        key=lambda record: (order.get(record.workload, len(order)), record.peer, record.rung, record.variant),
    )


def with_reference(run: Run) -> list[Run]:
    """A run without a GPU is shown beside the published results of its cases, so that it has the whole ladder."""
    if run.has_gpu or not REFERENCE_RUN.is_dir():
        return [run]
    cases = by_case(run.rows)
    records = []
    for record in load_records(_files(REFERENCE_RUN)):
        if results := [result for result in record.results if (record.workload, result.case) in cases]:
            records.append(replace(record, results=results))
    if not records:
        return [run]
    return [replace(run, name="this run"), Run(REFERENCE_RUN.name, records, is_reference=True)]


def extras_sha256(folder: Path) -> list[str]:
    """Hashes of what a page shows beside the records, none of which the page's rule may ask to be made."""
    return [
        file_sha256(path) for root in (folder / "sweeps", folder / "profiles", REFERENCE_RUN) for path in _files(root)
    ]


def _workloads() -> list[str]:
    return list(load_config()["parameters"])


def _files(folder: Path) -> list[Path]:
    paths = (path for workload in _workloads() for path in sorted((folder / workload).glob("*.json")))
    return [path for path in paths if not path.name.startswith(".")]


def _current_files(folder: Path) -> list[Path]:
    paths = {path.relative_to(folder).as_posix(): path for path in _files(folder)}
    if not (folder / CURRENT).is_file():
        return list(paths.values())
    current = (folder / CURRENT).read_text(encoding="utf-8").splitlines()
    if outdated := [name for name in paths if name not in current]:
        print(f"warning: left out, as not part of the last run in {folder}: {', '.join(outdated)}", file=sys.stderr)
    return [path for name, path in paths.items() if name in current]


def _load_profile(path: Path) -> dict[str, Any]:
    try:
        profile = json.loads(path.read_bytes())
        if profile["format_version"] != 1:
            raise InputError(f"{path}: profile format {profile['format_version']} needs a newer kernel-ladder")
        if missing := PROFILE_KEYS - set(profile):
            raise ValueError(f"no {', '.join(sorted(missing))}")
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a whole kernel-ladder profile ({error})") from None
    return dict(profile)
