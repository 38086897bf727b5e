# Optional targets: a freshly trained cnn model, and test sets in the HDF5 layout. The default run needs neither.

import sys

from kernel_ladder.data import arrays_path


rule cnn_model:
    input:
        arrays=arrays_path(settings["dataset"]),
    output:
        model="results/cnn/model.hdf5",
    log:
        "results/logs/cnn/model.log",
    conda:
        "../../envs/kernel-ladder.yaml"
    params:
        seed=settings["seed"],
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -m kernel_ladder.workloads.cnn model {input.arrays:q} {params.seed:q} {output.model:q}"
        " > {log:q}"


rule cnn_test_set:
    input:
        arrays=arrays_path(settings["dataset"]),
    output:
        test_set="results/cnn/test{images}.hdf5",
    log:
        "results/logs/cnn/test{images}.log",
    wildcard_constraints:
        images=r"\d+",
    conda:
        "../../envs/kernel-ladder.yaml"
    params:
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -m kernel_ladder.workloads.cnn test-set {input.arrays:q} {wildcards.images:q} {output.test_set:q}"
        " > {log:q}"
