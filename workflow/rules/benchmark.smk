# Check and time one variant. The job writes a record whatever the variant does.

import sys


rule benchmark:
    input:
        sources=lambda wildcards: plan.sources(wildcards.variant),
        ready=lambda wildcards: plan.preparations(wildcards.variant),
    output:
        record="results/{variant}.json",
    log:
        "results/logs/benchmark/{variant}.log",
    priority: -3
    conda:
        "../../envs/kernel-ladder.yaml"
    # `workflow.cores` would refuse --report and --dag, which are given no --cores.
    threads: lambda wildcards: plan.threads(wildcards.variant, workflow.resource_settings.cores or 1)
    resources:
        gpu=lambda wildcards: plan.gpus(wildcards.variant),
    params:
        attempt=lambda wildcards: plan.benchmarks[wildcards.variant].attempt,
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -P -m kernel_ladder.pipeline benchmark {wildcards.variant:q} > {log:q}"


# On a cluster: look at the compute nodes again, so that the next run re-times what a change there affects.
rule detect:
    input:
        expand("results/.state/nodes/{kind}.done", kind=plan.node_kinds),


rule detect_node:
    output:
        mark=temp("results/.state/nodes/{kind}.done"),
    log:
        "results/logs/detect/{kind}.log",
    conda:
        "../../envs/kernel-ladder.yaml"
    resources:
        gpu=lambda wildcards: int(wildcards.kind == "gpu"),
    params:
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -P -m kernel_ladder.pipeline detect {wildcards.kind:q} > {log:q} && touch {output.mark:q}"
