# Records → summary.csv and the page. Nothing here leads back to a timed job.

import sys
from pathlib import Path

from kernel_ladder.paths import PACKAGE
from kernel_ladder.report.runs import extras_sha256

REPORT_CODE = sorted(str(path) for path in (PACKAGE / "report").rglob("*") if path.suffix in (".py", ".html", ".css"))


rule summary:
    input:
        records=RECORDS,
        code=REPORT_CODE,
    output:
        report(
            "results/summary.csv",
            caption="../report/summary.rst",
            category="Results",
        ),
    log:
        "results/logs/report/summary.log",
    localrule: True
    conda:
        "../../envs/kernel-ladder.yaml"
    params:
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -P -m kernel_ladder.report summary {output:q} {input.records:q} > {log:q}"


rule report_page:
    input:
        records=RECORDS,
        sweeps=SWEEP_RECORDS,
        code=REPORT_CODE,
    output:
        page=report(
            "results/report/index.html",
            caption="../report/page.rst",
            category="Results",
        ),
        plots=report(
            directory("results/report/plots"),
            patterns=["{plot}.svg"],
            caption="../report/plot.rst",
            category="Plots",
        ),
    log:
        "results/logs/report/page.log",
    localrule: True
    conda:
        "../../envs/kernel-ladder.yaml"
    params:
        python=lambda wildcards, threads: sys.executable,
        # As inputs, sweeps from an earlier run would be timed again.
        extras=lambda wildcards: extras_sha256(Path("results")),
    shell:
        "{params.python:q} -P -m kernel_ladder.report page {output.page:q} {input.records:q} > {log:q}"
