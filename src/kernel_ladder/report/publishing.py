"""Saving a run for keeps, without its local paths, and the site of all such runs."""

import json
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kernel_ladder.config import load_config
from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.measure.record import SOURCES_FOLDER, Record, document_text, map_texts, path_shortener
from kernel_ladder.report.comparison import by_machine, histories, machines_table
from kernel_ladder.report.rows import PUBLISHED
from kernel_ladder.report.runs import PARTS, Run, load_run
from kernel_ladder.report.summary import write_summaries
from kernel_ladder.variant.finding import list_variants
from kernel_ladder.variant.spec import source_hash

RUN_NAME = re.compile(r"\w[\w.-]{0,63}")
REPLACED = Path("results/.replaced")
# The folders of a path from the root or from a home, quoted or else without spaces. Not after a word, as in GB/s.
FOLDERS = re.compile(r"""(?<=['"])~?/[^'"\n]+/|(?:(?<![\w./)\]*])|(?<=-[IL]))~?/(?:[^\s/'":;,()*]+/)+|~/""")

SITE = Path("results/site")


def check_run_name(name: str) -> None:
    if not RUN_NAME.fullmatch(name) or name == "index.html":
        raise InputError(
            f"{name!r} cannot name a run: use up to 64 letters, digits, '-', '_' and '.', such as rtx-4090"
        )


def publish_run(run: Run, name: str, merges: bool = False) -> Path | None:
    """Write PUBLISHED/`name`, whole or not at all. Returns where the run that had this name went, if one did.

    With `merges`, each part of a workload that `run` lacks keeps that run's files, byte for byte.
    """
    if not (run.all_records or run.profiles):
        raise InputError("the run has nothing of what was chosen")
    run = without_local_paths(run)
    PUBLISHED.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=PUBLISHED.parent) as scratch:
        folder = Path(scratch) / name
        parts = {"cases": run.records, "shapes": run.shapes, "sweeps": run.sweeps}
        if merges and (PUBLISHED / name).exists():
            shutil.copytree(PUBLISHED / name, folder)
            replaced = {(part, record.workload) for part, records in parts.items() for record in records}
            for part, workload in replaced | {("profiles", profile["workload"]) for profile in run.profiles}:
                for path in (folder / PARTS[part] / Path(workload).name).glob("*.json"):
                    path.unlink()
        for part, records in parts.items():
            for record in records:
                record.save_in_run(_free_path(folder / PARTS[part], record.workload, record.variant), folder)
        for profile in run.profiles:
            path = _free_path(folder / PARTS["profiles"], profile["workload"], profile["variant"])
            write_text(path, document_text(profile))
        merged = load_run(folder)
        _remove_unused_sources(merged, folder)
        write_summaries(merged, folder)
        earlier = _set_aside(PUBLISHED / name)
        folder.rename(PUBLISHED / name)
    return earlier


def without_local_paths(run: Run) -> Run:
    """Paths outside the working folder keep only their last part. In sources, only the run's own paths are cut."""
    cut_known = _known_path_cutter(run.all_records)

    def cut(text: str) -> str:
        return FOLDERS.sub("", cut_known(text))

    def cleaned(record: Record) -> Record:
        document = map_texts(record.to_document() | {"sources": {}}, cut)
        return replace(Record.from_json(json.dumps(document), run.name), sources=map_texts(record.sources, cut_known))

    return replace(
        run,
        records=[*map(cleaned, run.records)],
        shapes=[*map(cleaned, run.shapes)],
        sweeps=[*map(cleaned, run.sweeps)],
        profiles=map_texts(run.profiles, cut),
    )


def changed_since(run: Run) -> list[str]:
    """The shipped variants whose source has changed since this run timed them."""
    timed = {(record.workload, record.variant) for record in run.all_records}
    specs = (spec for spec in list_variants(load_config()) if (spec.workload, spec.name) in timed)
    now = {(spec.workload, spec.name): source_hash(spec) for spec in specs}
    changed = (
        f"{record.workload}/{record.variant}"
        for record in run.all_records
        if now.get((record.workload, record.variant), record.source_sha256) != record.source_sha256
    )
    return list(dict.fromkeys(changed))


def _known_path_cutter(records: Iterable[Record]) -> Callable[[str], str]:
    """The paths and URLs that a run was given are found even where they hold spaces or a password."""
    shorten = path_shortener()
    last_parts: dict[str, str] = {}

    def note(setting: str) -> str:
        path = shorten(setting).rstrip("/")
        if "://" in path:
            last_parts[path] = "URL"
        elif path.startswith(("/", "~/", "../")):
            last_parts[path] = Path(path).name
        return setting

    map_texts([[record.config, *(result.parameters for result in record.results)] for record in records], note)
    paths = "|".join(map(re.escape, sorted(last_parts, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./])(?:{paths})(?![\w-])" if paths else "(?!)")
    return lambda text: pattern.sub(lambda found: last_parts[found[0]], shorten(text))


def _remove_unused_sources(run: Run, folder: Path) -> None:
    used = {text.encode() for record in run.all_records for text in record.sources.values()}
    for path in (folder / SOURCES_FOLDER).glob("*.txt"):
        if path.read_bytes() not in used:
            path.unlink()


def _free_path(folder: Path, workload: str, variant: str) -> Path:
    path = folder / Path(workload).name / Path(f"{variant}.json").name
    if path.exists():
        raise InputError(f"two records would be published as {path.parent.name}/{path.name}; rename a variant")
    return path


def _set_aside(folder: Path) -> Path | None:
    if not folder.exists():
        return None
    REPLACED.mkdir(exist_ok=True)
    place = 1
    while (target := REPLACED / f"{folder.name}-{place}").exists():
        place += 1
    return folder.rename(target)


def build_site() -> Path:
    """A front page, and a report and summaries for each published run. Returns the front page's path."""
    from kernel_ladder.report.page import Sections, render_page, write_page

    runs = [load_run(folder) for folder in sorted(PUBLISHED.glob("[!.]*/"))]
    if not runs:
        raise InputError(f"{PUBLISHED} holds no run; save one with `kernel-ladder publish NAME`")
    shutil.rmtree(SITE, ignore_errors=True)
    overviews = []
    for run in sorted(runs, key=lambda run: run.created, reverse=True):
        sections = Sections([run])
        write_page(sections, SITE / run.name, on_site=True)
        write_summaries(run, SITE / run.name)
        overviews += sections.overviews
    newest = [own[-1] for own in by_machine(runs).values()]
    front = render_page(
        "site.html", overviews=overviews, newest=newest, machines=machines_table(newest), histories=histories(runs)
    )
    write_text(SITE / "index.html", front)
    return SITE / "index.html"
