"""Saving a run for keeps."""

import json
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.report.anonymity import Anonymiser
from kernel_ladder.report.runs import PARTS, PUBLISHED, Run, load_run
from kernel_ladder.report.summary import write_summaries
from kernel_ladder.spec.config import load_config
from kernel_ladder.spec.sources import source_hash
from kernel_ladder.spec.variants import list_variants

NAME = re.compile(r"\w[\w.-]{0,63}")
REPLACED = Path("results/.replaced")


def check_name(name: str) -> None:
    if not NAME.fullmatch(name) or name == "index.html":
        raise InputError(
            f"{name!r} cannot name a run: use up to 64 letters, digits, '-', '_' and '.', such as rtx-4090"
        )


def publish(run: Run, name: str, merges: bool = False) -> Path | None:
    """Write PUBLISHED/`name`, whole or not at all. Returns where the run that had this name went, if one did.

    With `merges`, that run keeps each part of each workload of which `run` has nothing.
    """
    parts = {"cases": run.records, "shapes": run.shapes, "sweeps": run.sweeps}
    documents = {part: [json.loads(record.to_json()) for record in records] for part, records in parts.items()}
    documents["profiles"] = run.profiles
    if not any(documents.values()):
        raise InputError("the run has nothing of what was chosen")
    anonymiser = Anonymiser(document for each in documents.values() for document in each)
    PUBLISHED.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=PUBLISHED.parent) as scratch:
        folder = Path(scratch) / name
        for part, each in documents.items():
            for document in anonymiser.clean(each):
                file = Path(f"{document['variant']}.json").name
                path = folder / PARTS[part] / Path(document["workload"]).name / file
                if path.exists():
                    raise InputError(f"two records would be published as {path.relative_to(folder)}; rename a variant")
                write_text(path, json.dumps(document, indent=1) + "\n")
        if merges:
            _copy_the_rest(PUBLISHED / name, folder)
        write_summaries(load_run(folder), folder)
        earlier = _set_aside(PUBLISHED / name)
        folder.rename(PUBLISHED / name)
    return earlier


def outdated(run: Run) -> list[str]:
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


def _copy_the_rest(old: Path, new: Path) -> None:
    for place in {path.parent.relative_to(old) for path in old.rglob("*.json")}:
        if not (new / place).exists():
            shutil.copytree(old / place, new / place)


def _set_aside(folder: Path) -> Path | None:
    if not folder.exists():
        return None
    REPLACED.mkdir(exist_ok=True)
    place = 1
    while (target := REPLACED / f"{folder.name}-{place}").exists():
        place += 1
    return folder.rename(target)
