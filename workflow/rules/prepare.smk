# What can be done side by side, before anything is timed. Both rules fill the cache, and leave a mark.
# Priorities put the longest chains first: data (0), builds for each shape, references, other builds, the timed jobs.


rule reference:
    input:
        data=lambda wildcards: plan.case_data(wildcards.section, wildcards.workload, wildcards.case),
    output:
        touch("results/.state/references/{section}/{workload}/{case}/{key}.done"),
    log:
        "results/logs/reference/{section}/{workload}/{case}/{key}.log",
    priority: -2
    conda:
        ENVIRONMENT
    params:
        job=ladder_job,
        case=lambda wildcards, threads: plan.case_arguments(wildcards.section, wildcards.workload, wildcards.case),
    shell:
        "{params.job} reference {params.case:q} > {log:q}"


rule build:
    input:
        data=lambda wildcards: plan.variant_data(wildcards.variant),
    output:
        temp(touch("results/.state/builds/{variant}.done")),
    log:
        "results/logs/build/{variant}.log",
    priority: lambda wildcards: -1 if plan.compiles_late(wildcards.variant) else -3
    conda:
        ENVIRONMENT
    params:
        builders=lambda wildcards, threads: plan.builders(wildcards.variant, cores()),
        job=ladder_job,
        variant=lambda wildcards, threads: plan.arguments(wildcards.variant),
    shell:
        "{params.job} build {params.builders} {params.variant:q} > {log:q}"
