# The end of a run, and the targets that choose part of it. The plan has already narrowed the run to them.

import sys


# It comes after the report, so a variant's failure sets the exit status and costs nothing else.
rule verdict:
    input:
        records=plan.selected_records,
        summary="results/summary.csv",
        page="results/report/index.html",
    output:
        mark="results/.state/verdict.done",
    log:
        "results/logs/verdict.log",
    localrule: True
    conda:
        "../../envs/kernel-ladder.yaml"
    params:
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -P -m kernel_ladder.pipeline verdict {input.page:q} | tee {log:q} && touch {output.mark:q}"


rule sweeps:
    input:
        rules.verdict.output,


for shortcut in plan.shortcuts:
    if not workflow.is_rule(shortcut):

        rule:
            name:
                shortcut
            input:
                rules.verdict.output,
