"""A run: the records, shapes, sweeps and profiles in one results folder."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_ladder.errors import InputError, choose
from kernel_ladder.measure.record import Record
from kernel_ladder.paths import KERNELS
from kernel_ladder.report.rows import REFERENCE_RUN, Row, grouped, load_records, make_rows
from kernel_ladder.workload.ladders import ladder_order

# The pipeline's list of the records that are up to date. Earlier runs may have left others beside them.
CURRENT = ".current"
# Each part of a run by the name that `--only` takes, with its folder.
PARTS = {"cases": "", "shapes": "shapes", "sweeps": "sweeps", "profiles": "profiles"}
PROFILE_KEYS = {"workload", "variant", "case", "device", "source_sha256", "kernels"}
Profile = dict[str, Any]


@dataclass
class Run:
    name: str
    records: list[Record]
    sweeps: list[Record] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    shapes: list[Record] = field(default_factory=list)
    is_reference: bool = False  # shipped with the project, and not measured by the reader

    @cached_property
    def rows(self) -> list[Row]:
        return make_rows(self.records)

    @cached_property
    def shape_rows(self) -> list[Row]:
        return make_rows(self.shapes)

    @cached_property
    def sweep_rows(self) -> list[Row]:
        """The points of the `sweeps` target, and those of ordinary cases that list several values."""
        return [row for row in self.rows if row.result.sweep] + self._swept

    @cached_property
    def _swept(self) -> list[Row]:
        return make_rows(self.sweeps)

    @property
    def summaries(self) -> dict[str, list[Row]]:
        """The rows of each table, by its path in a results folder."""
        optional = {"shapes/summary.csv": self.shape_rows, "sweeps/summary.csv": self._swept}
        return {"summary.csv": self.rows} | {path: rows for path, rows in optional.items() if rows}

    @property
    def all_rows(self) -> list[Row]:
        return self.rows + self.shape_rows + self._swept

    @property
    def distinct_rows(self) -> list[Row]:
        """Without the shapes that repeat a case under its own name."""
        alike = grouped(self.all_rows, lambda row: (row.workload, row.name, row.result.case, row.result.device))
        return [rows[0] for rows in alike.values()]

    @property
    def all_records(self) -> list[Record]:
        return self.records + self.shapes + self.sweeps

    @property
    def workloads(self) -> list[str]:
        return sorted({record.workload for record in self.all_records}, key=ladder_order)

    @property
    def label(self) -> str:
        return f"published {self.name}" if self.is_reference else self.name

    @property
    def has_gpu(self) -> bool:
        return any(row.kind == "gpu" and row.result.status != "checked" for row in self.all_rows)

    @property
    def uses_older_rule(self) -> bool:
        return any(row.result.older_rule for row in self.all_rows)

    @cached_property
    def hardware(self) -> list[str]:
        """The devices that ran, the CPU last."""
        rows = sorted((row for row in self.all_rows if row.is_timed), key=lambda row: row.kind == "cpu")
        return list(dict.fromkeys(row.result.device for row in rows))

    @property
    def created(self) -> str:
        return max(record.created for record in self.all_records)

    @property
    def date(self) -> str:
        return self.created[:10]

    def only(self, names: Sequence[str]) -> "Run":
        """The named workloads and parts. Where none of one kind is named, all of that kind stay."""
        present = list(dict.fromkeys([*self.workloads, *(profile["workload"] for profile in self.profiles)]))
        chosen = {choose("workload or part", name, [*PARTS, *present]) for name in names}
        parts, workloads = chosen & set(PARTS) or set(PARTS), chosen - set(PARTS) or set(present)

        def kept(part: str, records: list[Record]) -> list[Record]:
            return [record for record in records if part in parts and record.workload in workloads]

        return replace(
            self,
            records=kept("cases", self.records),
            shapes=kept("shapes", self.shapes),
            sweeps=kept("sweeps", self.sweeps),
            profiles=[each for each in self.profiles if "profiles" in parts and each["workload"] in workloads],
        )


def load_run(path: Path, record_paths: Sequence[Path] | None = None) -> Run:
    """The run in a results folder, or in one record. `record_paths` stands in for the folder's own records."""
    if path.is_file():
        return Run(path.stem, load_records([path]))
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    run = Run(
        name=path.resolve().name,
        records=load_records(_current_files(path) if record_paths is None else record_paths),
        shapes=load_records(_current_files(path / "shapes")),
        sweeps=load_records(_current_files(path / "sweeps")),
        profiles=[_load_profile(file) for file in sorted((path / "profiles").glob("[!.]*/[!.]*.json"))],
    )
    if not run.all_records:
        raise InputError(f"{path} holds no records: expected files such as {path / 'WORKLOAD' / 'VARIANT.json'}")
    return run


def load_runs(folders: Sequence[Path]) -> list[Run]:
    """Runs with names that tell them apart: `a/results` and `b/results` become `a` and `b`."""
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    runs = [load_run(path) for path in paths]
    for names in ([run.name for run in runs], [path.parent.name for path in paths]):
        if len(set(names)) == len(names):
            return [replace(run, name=name) for run, name in zip(runs, names, strict=True)]
    return [replace(run, name=f"{run.name} {place}") for place, run in enumerate(runs, 1)]


def with_reference(run: Run) -> list[Run]:
    """A run without a GPU is shown beside the published results of its workloads, so that it has whole ladders."""
    shared = [name for name in run.workloads if (REFERENCE_RUN / name).is_dir() and name not in PARTS]
    if run.has_gpu or not shared:
        return [run]
    return [replace(run, name="this run"), replace(load_run(REFERENCE_RUN).only(shared), is_reference=True)]


def _current_files(folder: Path) -> list[Path]:
    listing = folder / CURRENT
    current = listing.read_text(encoding="utf-8").splitlines() if listing.is_file() else None
    listed = {Path(name).parent.name for name in current or ()}
    paths = {
        path.relative_to(folder).as_posix(): path
        for place in sorted(folder.glob("[!.]*/"))
        if place.name in listed or _holds_records(place)
        for path in sorted(place.glob("[!.]*.json"))
    }
    if current is None:
        return list(paths.values())
    if outdated := sorted(set(paths) - set(current)):
        print(f"warning: left out, as not part of the last run in {folder}: {', '.join(outdated)}", file=sys.stderr)
    return [paths[name] for name in sorted(set(paths) & set(current))]


def _holds_records(folder: Path) -> bool:
    """Other JSON lies under results/ too. Nothing is parsed here, so that a damaged record is still reported."""
    marks = (b'"format_version"', b'"variant"', f'"{folder.name}"'.encode())
    texts = (path.read_bytes() for path in folder.glob("[!.]*.json"))
    return (KERNELS / folder.name).is_dir() or any(all(mark in text for mark in marks) for text in texts)


def _load_profile(path: Path) -> Profile:
    try:
        profile = json.loads(path.read_bytes(), parse_constant=lambda _: None)
        if profile["format_version"] != 1:
            raise InputError(f"{path}: profile format {profile['format_version']} needs a newer kernel-ladder")
        if missing := PROFILE_KEYS - set(profile):
            raise ValueError(f"no {', '.join(sorted(missing))}")
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a whole kernel-ladder profile ({error})") from None
    return dict(profile)
