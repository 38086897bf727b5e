# Check and time one variant. The job writes a record whatever the variant does.


rule benchmark:
    input:
        ready=lambda wildcards: plan.preparations(wildcards.variant),
    output:
        record="results/{variant}.json",
    log:
        "results/logs/benchmark/{variant}.log",
    conda:
        "../../envs/kernel-ladder.yaml"
    # Every core, so that nothing runs beside it; one, if it only has a skip to record.
    threads: lambda wildcards: workflow.cores if plan.benchmarks[wildcards.variant].runs_here else 1
    params:
        attempt=lambda wildcards: plan.benchmarks[wildcards.variant].attempt,
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -P -m kernel_ladder.pipeline benchmark {wildcards.variant:q} > {log:q}"
