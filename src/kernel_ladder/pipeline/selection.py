"""Which variants and cases the config and the targets choose."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from kernel_ladder.backends import BACKENDS, devices_for
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError, choose
from kernel_ladder.files import content_key, write_text
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.results import ResultStore
from kernel_ladder.measure.strangers import confined
from kernel_ladder.variant.finding import list_variants
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import SECTIONS, Case, list_cases, section_variants, selected_cases
from kernel_ladder.workload.ladders import Ladder, list_ladders

STORE = Path("results/.store")  # every result so far, in a folder for each job that has run
STATE = Path("results/.state")  # the rules' other files, which can all be made again
RECORD_DIGEST = "record.sha256"  # in a job's folder: of the record that it wrote, once it is done
AGAIN = "-again"  # ends the name of a job's folder if it is to time its cases even where they are stored
IN_SET = "in-set"  # tells a job that its variant came from a folder of solutions
MACHINE_KEYS = (
    "cpu_threads",
    "build_capability",
    "emulate",
    "require_gpu",
    "guard_bytes",
    "opencl_devices",
    "openacc_builds",
    "fpga_board",
    "fpga_binary",
)
MAIN, *OPTIONAL = SECTIONS  # The optional sections are targets, and folders under results/.


@dataclass(frozen=True, eq=False)
class Benchmark:
    """One variant on the cases of one section of the config."""

    section: str
    spec: VariantSpec

    @cached_property
    def name(self) -> str:
        """As in results/<name>.json. What Snakemake would take for a wildcard or a path variable is escaped."""
        name = "/".join([*section_folder(self.section), self.spec.workload, self.spec.name])
        return re.sub(r"[{}]|<[a-z][a-z0-9_]*>", lambda found: quote(found[0]), name)

    @cached_property
    def id(self) -> str:
        return "/".join(map(plain, [*section_folder(self.section), self.spec.workload, self.spec.name]))

    @property
    def record(self) -> Path:
        return Path("results", f"{self.name}.json")

    @property
    def store(self) -> Path:
        return STORE / self.id


def stored_records(results: ResultStore, spec: VariantSpec, case: Case, devices: Sequence[str | None]) -> list[Record]:
    """One for each device, or none."""
    with suppress(InputError):  # A bad case that was not asked for stops nothing.
        found = [results.find([replace(spec, device=device).for_case(case)], case) for device in devices]
        return [one.records[0] for one in found if one] if all(found) else []
    return []


def read_record(path: Path) -> Record | None:
    with suppress(InputError):
        return Record.load(path)
    return None


def asks_for_gpu(spec: VariantSpec, config: Config) -> bool:
    return BACKENDS[spec.backend].gpu == "needed" or (BACKENDS[spec.backend].gpu == "if any" and config.require_gpu)


def note_machine(job: Benchmark, place: str, config: Config, machine: str) -> None:
    """On a cluster or in conda, only a job can see the machine. Snakemake goes by what the last one saw."""
    seen = {"from": _viewpoint(place, config), "machine": machine, "devices": devices_for(job.spec, config)}
    write_text(STATE / "machines" / f"{job.id}.json", json.dumps(seen))


def noted_machine(job: Benchmark, place: str, config: Config) -> tuple[str | None, list[str | None]]:
    """Its key, and its devices."""
    with suppress(OSError, ValueError):
        seen = json.loads((STATE / "machines" / f"{job.id}.json").read_bytes())
        if seen["from"] == _viewpoint(place, config):
            return seen["machine"], seen["devices"]
    return None, [None]


def _viewpoint(place: str, config: Config) -> str:
    return content_key(place, [config[key] for key in MACHINE_KEYS])


def section_folder(section: str) -> list[str]:
    return [] if section == MAIN else [section]


def plain(name: str) -> str:
    """The name, or a stand-in where it is not safe in a wildcard, which a cluster's executor pastes into a shell."""
    kept = re.sub(r"[^A-Za-z0-9_+-]+", "-", name).strip("-")[:60]
    return name if kept == name else f"{kept}_{content_key(name)[:6]}"


def target_names(spec: VariantSpec) -> list[str]:
    return [name.casefold() for name in (spec.workload, spec.name, f"{spec.workload}_{spec.name}")]


def named_by(words: Iterable[str], benchmarks: Iterable[Benchmark]) -> list[Benchmark]:
    """Those whose workload, variant, pair of both, or record is among the words."""
    words = list(words)
    names, files = {word.casefold() for word in words}, {Path(word) for word in words}
    return [job for job in benchmarks if names.intersection(target_names(job.spec)) or job.record in files]


class Selection:
    """All that could run. A workload is imported only once its cases are asked for."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.ladders: dict[str, Ladder] = list_ladders(config)
        self.specs = [confined(spec, config) for spec in list_variants(config)]
        self.benchmarks = [Benchmark(section, spec) for section in SECTIONS for spec in self.specs]
        self._cases: dict[tuple[str, str], list[Case]] = {}

        names = [choose("workload", name, self.ladders) for name in config.workloads]
        self._workloads = dict.fromkeys(names or self.ladders)
        offered = {spec.name for spec in self.specs if spec.workload in self._workloads}
        self._variants = {choose("variant", name, offered).casefold() for name in config.variants}

    @property
    def targets(self) -> set[str]:
        return {*self.ladders, *(name for spec in self.specs for name in target_names(spec))}

    @property
    def rule_files(self) -> list[str]:
        """The ladders' own rules."""
        folders = filter(None, (ladder.folder for ladder in self.ladders.values()))
        return [str(path) for folder in folders for path in sorted(folder.glob("*.smk"))]

    def cases(self, section: str, workload: str) -> list[Case]:
        if (section, workload) not in self._cases:
            try:
                self._cases[section, workload] = list_cases(self.config, self.ladders[workload], section)
            except InputError as error:
                if not self.ladders[workload].suite:
                    raise
                print(f"{workload} is left out: {error}", file=sys.stderr)  # One of many stops no other.
                self._cases |= {(each, workload): [] for each in SECTIONS}
        return self._cases[section, workload]

    def chosen(self, targets: Sequence[str]) -> list[Benchmark]:
        """The config narrows the run, and then the targets do. A record's own path is always granted."""
        self._check_case_names()
        words = [target for target in targets if "/" not in target]
        offered = [job for job in self.benchmarks if self._is_offered(job.spec)]
        named = named_by(words, offered) if named_by(words, self.benchmarks) else offered
        found = [job for job in named if job.section in targets and job.section != MAIN and self._is_listed(job)]
        if "all" in targets or not set(OPTIONAL).intersection(targets):
            found = [job for job in (offered if "all" in targets else named) if job.section == MAIN] + found
        found += named_by(set(targets) - set(words), self.benchmarks)
        found = [job for job in found if selected_cases(self.config, self.cases(job.section, job.spec.workload))]
        if not found:
            raise InputError("nothing to run: the targets, workloads, variants and cases have nothing in common")
        return list(dict.fromkeys(found))

    def _is_offered(self, spec: VariantSpec) -> bool:
        return spec.workload in self._workloads and (not self._variants or spec.name.casefold() in self._variants)

    def _is_listed(self, job: Benchmark) -> bool:
        """Whether an optional section runs this variant. The key `variants` takes the place of its own list."""
        workload = job.spec.workload
        names = [] if self._variants else section_variants(self.config, self.ladders[workload], job.section)
        offered = [spec.name for spec in self.specs if spec.workload == workload] if names else []
        try:
            return not names or job.spec.name in [choose(f"{workload} variant", name, offered) for name in names]
        except InputError as error:
            raise InputError(f"{SECTIONS[job.section][1]}: {error}") from None

    def _check_case_names(self) -> None:
        for name in self.config.cases:
            cases = (case for section in SECTIONS for each in self._workloads for case in self.cases(section, each))
            choose("case", name, {case.family for case in cases})
