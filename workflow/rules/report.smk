# Records → the summaries, the page and the verdict.
# A report also shows the records of earlier runs that are up to date. They are parameters, so that none is timed for it.


# {key} stands for all that the report shows, and for its code.
rule report_ready:
    input:
        records=lambda wildcards: plan.selected_records(),
    output:
        "results/.state/report/{key}.ready",
    log:
        "results/logs/report/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "rm -f results/.state/report/* results/logs/report/????????????.log; touch {output:q} {log:q}"


rule summary:
    input:
        ready=lambda wildcards: plan.report_mark(),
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
        ENVIRONMENT
    params:
        job=ladder_job,
        records=lambda wildcards: plan.shown_records(),
    shell:
        "{params.job} summary {output:q} {params.records:q} > {log:q}"


rule optional_summary:
    input:
        ready=lambda wildcards: plan.report_mark(),
    output:
        report(
            "results/{target}/summary.csv",
            caption="../report/summary.rst",
            category="Results",
            subcategory="{target}",
        ),
    log:
        "results/logs/report/{target}-summary.log",
    wildcard_constraints:
        target="|".join(OPTIONAL),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=ladder_job,
        records=lambda wildcards: plan.shown_records(wildcards.target),
    shell:
        "{params.job} summary {output:q} {params.records:q} > {log:q}"


rule report_page:
    input:
        ready=lambda wildcards: plan.report_mark(),
        summaries=lambda wildcards: plan.optional_summaries(),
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
        ENVIRONMENT
    params:
        job=ladder_job,
        records=lambda wildcards: plan.shown_records(),
    shell:
        "{params.job} page {output.page:q} {params.records:q} > {log:q}"


# It comes after the report, so a variant's failure sets the exit status and costs nothing else.
rule verdict:
    input:
        records=lambda wildcards: plan.selected_records(),
        summary="results/summary.csv",
        page="results/report/index.html",
    output:
        touch("results/.state/verdict.done"),
    log:
        "results/logs/verdict.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=ladder_job,
    shell:
        "{params.job} verdict {input.page:q} {input.records:q} 3>&1 > {log:q}"
