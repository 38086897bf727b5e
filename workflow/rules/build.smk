# What can be done side by side, before anything is timed. Both rules fill the cache, and leave a mark.
# Priorities put the longest chain first: data (0), references, builds, then the timed jobs.
#
# Snakemake does not track a parameter that is a function of `threads`, so another Python reruns nothing.

import sys


wildcard_constraints:
    variant=plan.name_pattern,


rule reference:
    input:
        data=lambda wildcards: plan.case_data(wildcards.case),
    output:
        mark="results/.state/references/{case}.done",
    log:
        "results/logs/reference/{case}.log",
    priority: -1
    conda:
        "../../envs/kernel-ladder.yaml"
    params:
        key=lambda wildcards: plan.case_key(wildcards.case),
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -P -m kernel_ladder.pipeline reference {wildcards.case:q} > {log:q} && touch {output.mark:q}"


rule build:
    input:
        sources=lambda wildcards: plan.sources(wildcards.variant),
        data=lambda wildcards: plan.build_data(wildcards.variant),
    output:
        mark="results/.state/builds/{variant}.done",
    log:
        "results/logs/build/{variant}.log",
    priority: -2
    conda:
        "../../envs/kernel-ladder.yaml"
    params:
        key=lambda wildcards: plan.benchmarks[wildcards.variant].build_key,
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -P -m kernel_ladder.pipeline build {wildcards.variant:q} > {log:q} && touch {output.mark:q}"
