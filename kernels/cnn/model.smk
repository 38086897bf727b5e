# Optional targets: a freshly trained cnn model, and test sets in the HDF5 layout. The default run needs neither.

from kernel_ladder.paths import ROOT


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
        python=lambda wildcards, threads: launch.python_command(settings, plan.request.in_conda, ROOT),
        seed=settings["seed"],
    shell:
        "{params.python} -m kernels.cnn.workload model {input.arrays:q} {params.seed:q} {output.model:q} > {log:q}"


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
        python=lambda wildcards, threads: launch.python_command(settings, plan.request.in_conda, ROOT),
    shell:
        "{params.python} -m kernels.cnn.workload test-set {input.arrays:q} {wildcards.images:q} {output.test_set:q}"
        " > {log:q}"
