"""Every result so far, one case to a file, under its key. A variant's record is put together from them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernel_ladder.errors import BROKEN_COMPILER, InputError
from kernel_ladder.files import content_key, write_text
from kernel_ladder.measure.record import Record
from kernel_ladder.pipeline.selection import Benchmark
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config

STORE = Path("results/.store")
STATE = Path("results/.state")  # the rules' other files, which can all be made again
MACHINE_KEYS = ("require_gpu", "cpu_threads", "opencl_devices", "openacc_builds", "fpga_board", "fpga_binary")


def load(job: Benchmark, keys: Mapping[str, str]) -> dict[str, Record]:
    """By case. A damaged entry counts as missing, so its case is timed again."""
    found = {case: read(entry_path(job, key)) for case, key in keys.items()}
    return {case: entry for case, entry in found.items() if entry}


def entry_path(job: Benchmark, key: str) -> Path:
    return STORE / job.id / f"{key}.json"


def read(path: Path) -> Record | None:
    with suppress(InputError):
        return Record.load(path)
    return None


def split(record: Record) -> dict[str, Record]:
    cases = dict.fromkeys(result.case for result in record.results)
    return {case: replace(record, results=[one for one in record.results if one.case == case]) for case in cases}


def put_together(entries: Sequence[Record]) -> Record:
    by_age = sorted(entries, key=lambda entry: entry.created)
    return replace(
        by_age[-1],
        devices={name: facts for entry in by_age for name, facts in entry.devices.items()},
        results=[result for entry in entries for result in entry.results],
    )


def due(cases: Sequence[Case], entries: Mapping[str, Record]) -> list[Case]:
    return [case for case in cases if case.name not in entries or _may_heal(entries[case.name])]


def _may_heal(entry: Record) -> bool:
    """The cause of a failure or of a broken compiler may lie outside the key."""
    return entry.is_failure or any(result.reason.startswith(BROKEN_COMPILER) for result in entry.results)


def timed_folder(job: Benchmark) -> Path:
    return STATE / "timed" / job.id


def note_machine(job: Benchmark, place: str, config: Config, machine: str) -> None:
    """On a cluster or in conda, only a job can see the machine. Snakemake goes by what the last one saw."""
    write_text(timed_folder(job) / "machine", f"{_viewpoint(place, config)} {machine}")


def noted_machine(job: Benchmark, place: str, config: Config) -> str | None:
    note = timed_folder(job) / "machine"
    viewpoint, _, machine = note.read_text(errors="replace").partition(" ") if note.is_file() else ("", "", "")
    return machine if viewpoint == _viewpoint(place, config) else None


def _viewpoint(place: str, config: Config) -> str:
    return content_key(place, [config[key] for key in MACHINE_KEYS])
