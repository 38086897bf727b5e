# A known dataset or a user's files → one-hot CSVs → arrays.
#
# The source file of a user's dataset has no rule: `plan.dataset` writes it through check_dataset.
# Snakemake does not track a parameter that is a function of `threads`. Those here cannot change the data.

import json

from kernel_ladder.data.dataset import KNOWN
from kernel_ladder.data.stage import download_options


wildcard_constraints:
    dataset=r"[\w-]+",


rule data:
    input:
        lambda wildcards: plan.dataset(settings["dataset"]),


rule download:
    output:
        source="data/sources/{dataset}.json",
    log:
        "results/logs/data/download-{dataset}.log",
    wildcard_constraints:
        dataset="|".join(KNOWN),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        force=json.dumps(settings["force_download"]),
        python=python,
        options=lambda wildcards, threads: download_options(settings),
    shell:
        "{params.python} -m kernel_ladder.data download {wildcards.dataset:q} {output.source:q}"
        " --force {params.force:q} --options {params.options:q} > {log:q}"


rule csv:
    input:
        source=lambda wildcards: plan.dataset_source(wildcards.dataset),
    output:
        train_x="data/csv/{dataset}/train_x.csv",
        train_y="data/csv/{dataset}/train_y.csv",
        test_x="data/csv/{dataset}/test_x.csv",
        test_y="data/csv/{dataset}/test_y.csv",
        image_size="data/csv/{dataset}/image_size.json",
    log:
        "results/logs/data/csv-{dataset}.log",
    conda:
        ENVIRONMENT
    params:
        layout=settings["csv_layout"].lower(),
        python=python,
        options=lambda wildcards, threads: download_options(settings),
    shell:
        "{params.python} -m kernel_ladder.data csv {input.source:q} {output.train_x:q}"
        " --layout {params.layout:q} --options {params.options:q} > {log:q}"


rule arrays:
    input:
        **rules.csv.output,
    output:
        multiext(
            "data/arrays/{dataset}/",
            "train_x.npy",
            "train_y.npy",
            "test_x.npy",
            "test_y.npy",
        ),
        facts="data/arrays/{dataset}/dataset.json",
    log:
        "results/logs/data/arrays-{dataset}.log",
    conda:
        ENVIRONMENT
    params:
        python=python,
    shell:
        "{params.python} -m kernel_ladder.data arrays {input.train_x:q} {output.facts:q} > {log:q}"
