"""kernel-ladder run"""

import os
import sys

import typer

from kernel_ladder.paths import ROOT

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(context: typer.Context) -> None:
    """Run the pipeline in this folder. All arguments go to Snakemake, such as: mlp --config variants=cpu,naive"""
    # Each of these options takes a fixed number of words, so a target may follow; a later --cores wins.
    snakemake = ["-P", "-m", "snakemake", "--cores", "all", "--snakefile", str(ROOT / "Snakefile")]
    os.execv(sys.executable, [sys.executable, *snakemake, *context.args])
