# Names that all rules use, a ladder's own too.

import os

from kernel_ladder.paths import ROOT
from kernel_ladder.pipeline import launch
from kernel_ladder.pipeline.plan import SKIPPED
from kernel_ladder.pipeline.selection import AGAIN, OPTIONAL

# Snakemake formats this path, and a folder above it may have braces in its name.
ENVIRONMENT = str(ROOT / "workflow/envs/jobs.yaml").replace("{", "{{").replace("}", "}}")
MAIN_TARGETS = ["all", "data", "detect", *OPTIONAL]


wildcard_constraints:
    key=r"[0-9a-f]{12}" f"(?:{AGAIN})?",


# Snakemake does not track a parameter that takes `threads`. All that matters in these is in the keys.
def python(wildcards, threads):
    return launch.python_command(plan.request.in_conda)


def ladder_job(wildcards, threads):
    return launch.job_command(settings, plan.request)


def cores():
    """`workflow.cores` would refuse --report and --dag, which are given no --cores."""
    return workflow.resource_settings.cores or 1


def linked_log(record, batch):
    """The log of the job that made a record, from the folder of that record's own log."""
    log = f"{batch}.log".replace("results/.store/", "", 1)
    return os.path.relpath(log, os.path.dirname(record))


def finished_run(wildcards):
    """Snakemake makes a missing file only for a job that is to run, so a target names all that has a key."""
    return [*plan.batches(), plan.report_mark(), "results/.state/verdict.done"]


def target_rules():
    names = [*MAIN_TARGETS, "benchmark", *SHORTCUTS]
    return {name: getattr(rules, name) for name in names if rules.has(name)}
