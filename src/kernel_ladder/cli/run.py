"""kernel-ladder run"""

import sys
from pathlib import Path

import typer

from kernel_ladder.paths import ROOT
from kernel_ladder.spec.config import load_config, read_config_file, split_assignments

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(context: typer.Context) -> None:
    """Run the pipeline in this folder. All arguments go to Snakemake, such as: mlp --config variants=cpu,naive"""
    from snakemake.cli import main

    from kernel_ladder.pipeline.request import snakemake_options

    # A later --cores wins. The Snakefile reads its targets from here.
    sys.argv = ["snakemake", "--cores", "all", "--snakefile", str(ROOT / "Snakefile"), *context.args]
    # Snakemake would meet some of these mistakes before the Snakefile does, and show a traceback.
    options = snakemake_options()
    load_config(
        *(read_config_file(Path(file)) for file in options.configfile or []), split_assignments(options.config or [])
    )
    main()
