# Check and time one variant. The job writes a record whatever the variant does.
# Its output is a folder of the store. Sources are not inputs: each result in the store lists all that it read.
# No input may be ancient(): while its maker is due, Snakemake overlooks all that is due after it.


rule benchmark:
    input:
        ready=lambda wildcards: plan.preparations(wildcards.variant),
    output:
        batch=update(directory("results/.store/{variant}/{key}")),
        record=temp("results/.state/records/{variant}/{key}.json"),
    log:
        "results/logs/benchmark/{variant}/{key}.log",
    priority: lambda wildcards: -4 if plan.gpus(wildcards.variant) else -5
    conda:
        ENVIRONMENT
    threads: lambda wildcards: plan.threads(wildcards.variant, cores())
    resources:
        gpu=lambda wildcards: plan.gpus(wildcards.variant),
    params:
        job=ladder_job,
        variant=lambda wildcards, threads: plan.arguments(wildcards.variant),
    shell:
        "{params.job} benchmark {output.batch:q} {output.record:q} {params.variant:q} > {log:q}"


# A variant that lacks its GPU only writes that down. Counted as timed jobs, these would make the time left seem seconds.
use rule benchmark as skip with:
    output:
        batch=update(directory("results/.store/{variant}/{key}" f"{SKIPPED}")),
        record=temp("results/.state/records/{variant}/{key}" f"{SKIPPED}.json"),
    log:
        "results/logs/benchmark/{variant}/{key}" f"{SKIPPED}.log",


rule record:
    input:
        unpack(lambda wildcards: plan.timed(wildcards.record)),
    output:
        record="results/{record}.json",
    log:
        "results/logs/benchmark/{record}.log",
    wildcard_constraints:
        record=plan.record_pattern,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        timed_log=lambda wildcards, input: linked_log(wildcards.record, input.batch),
    shell:
        "cp {input.record:q} {output.record:q} && ln -sf {params.timed_log:q} {log:q}"


# On a cluster or in conda: look at the machines again, so that the next run re-times what a change there affects.
rule detect:
    input:
        lambda wildcards: expand("results/.state/nodes/{kind}.done", kind=plan.node_kinds()),


rule detect_node:
    output:
        temp(touch("results/.state/nodes/{kind}.done")),
    log:
        "results/logs/detect/{kind}.log",
    conda:
        ENVIRONMENT
    resources:
        gpu=lambda wildcards: int(wildcards.kind == "gpu"),
    params:
        job=ladder_job,
    shell:
        "{params.job} detect {wildcards.kind:q} > {log:q}"
