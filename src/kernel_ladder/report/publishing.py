"""Saving a run for keeps, and building the static site of all that were saved."""

import json
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.report import findings, tables
from kernel_ladder.report.anonymity import Anonymiser
from kernel_ladder.report.markup import render
from kernel_ladder.report.runs import PUBLISHED, Run, load_run
from kernel_ladder.report.summary import summary_csv
from kernel_ladder.spec.config import load_config
from kernel_ladder.spec.sources import source_hash
from kernel_ladder.spec.variants import list_variants

NAME = re.compile(r"\w[\w.-]{0,63}")
REPLACED = Path("results/.replaced")
SITE = Path("results/site")


def check_name(name: str) -> None:
    if not NAME.fullmatch(name) or name == "index.html":
        raise InputError(
            f"{name!r} cannot name a run: use up to 64 letters, digits, '-', '_' and '.', such as rtx-4090"
        )


def publish(run: Run, name: str) -> Path | None:
    """Write PUBLISHED/`name`, whole or not at all. Returns where the run that had this name went, if one did."""
    sections = {
        "": [json.loads(record.to_json()) for record in run.records],
        "sweeps": [json.loads(record.to_json()) for record in run.sweeps],
        "profiles": run.profiles,
    }
    anonymiser = Anonymiser(document for documents in sections.values() for document in documents)
    PUBLISHED.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=PUBLISHED.parent) as scratch:
        folder = Path(scratch) / name
        for section, documents in sections.items():
            for document in anonymiser.clean(documents):
                path = folder / section / Path(document["workload"]).name / Path(f"{document['variant']}.json").name
                if path.exists():
                    raise InputError(f"two records would be published as {path.relative_to(folder)}; rename a variant")
                write_text(path, json.dumps(document, indent=1) + "\n")
        write_text(folder / "summary.csv", summary_csv(load_run(folder).rows))
        earlier = _set_aside(PUBLISHED / name)
        folder.rename(PUBLISHED / name)
    return earlier


def outdated(run: Run) -> list[str]:
    """The shipped variants whose source has changed since this run timed them."""
    now = {(spec.workload, spec.name): source_hash(spec) for spec in list_variants(load_config())}
    return [
        f"{record.workload}/{record.variant}"
        for record in run.records
        if now.get((record.workload, record.variant), record.source_sha256) != record.source_sha256
    ]


def build_site() -> Path:
    """A front page, and a report and summary.csv for each published run. Returns the front page's path."""
    from kernel_ladder.report.page import write_report

    runs = [load_run(folder) for folder in sorted(PUBLISHED.glob("[!.]*/"))]
    if not runs:
        raise InputError(f"{PUBLISHED} holds no run; save one with `kernel-ladder publish NAME`")
    shutil.rmtree(SITE, ignore_errors=True)
    for run in runs:
        write_report([run], SITE / run.name)
        write_text(SITE / run.name / "summary.csv", summary_csv(run.rows))
    write_text(SITE / "index.html", render("site.html", runs=runs, findings=findings, tables=tables))
    return SITE / "index.html"


def _set_aside(folder: Path) -> Path | None:
    if not folder.exists():
        return None
    REPLACED.mkdir(exist_ok=True)
    place = 1
    while (target := REPLACED / f"{folder.name}-{place}").exists():
        place += 1
    return folder.rename(target)
