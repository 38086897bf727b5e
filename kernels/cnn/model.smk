# Optional targets: a freshly trained cnn model, and test sets in the HDF5 layout. The default run needs neither.

import json
import shlex

# Snakemake does not track a parameter that takes `threads`, so a change to other config keys makes nothing anew.
cnn_files_job = lambda wildcards, threads: shlex.join(
    ["-m", "kernel_ladder.shipped.cnn.workload", json.dumps(dict(settings))]
)


rule cnn_model:
    input:
        arrays=lambda wildcards: plan.dataset(settings["dataset"]),
    output:
        model="results/cnn/model.hdf5",
    log:
        "results/logs/cnn/model.log",
    conda:
        ENVIRONMENT
    params:
        python=python,
        job=cnn_files_job,
        seed=settings["seed"],
    shell:
        "{params.python} {params.job} model {params.seed:q} {output.model:q} > {log:q}"


rule cnn_test_set:
    input:
        arrays=lambda wildcards: plan.dataset(settings["dataset"]),
    output:
        test_set="results/cnn/test{images}.hdf5",
    log:
        "results/logs/cnn/test{images}.log",
    wildcard_constraints:
        images=r"\d+",
    conda:
        ENVIRONMENT
    params:
        python=python,
        job=cnn_files_job,
    shell:
        "{params.python} {params.job} test-set {wildcards.images:q} {output.test_set:q} > {log:q}"
