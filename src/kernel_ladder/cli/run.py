"""kernel-ladder run"""

import sys
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import typer

from kernel_ladder.config import load_config, read_config_file, split_assignments
from kernel_ladder.paths import ROOT

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(context: typer.Context) -> None:
    """Run the pipeline in this folder. All arguments go to Snakemake, such as: mlp --config variants=cpu,naive"""
    from snakemake.cli import args_to_api, parse_args
    from snakemake.exceptions import print_exception

    try:
        with redirect_stderr(StringIO()) as said:  # Snakemake names its profile, and prints pages of usage.
            parser, options = parse_args(["--cores", "all", "--snakefile", str(ROOT / "Snakefile"), *context.args])
    except SystemExit:
        sys.stderr.write("".join(said.getvalue().splitlines(keepends=True)[-1:]))
        raise
    # Snakemake would meet some of these mistakes before the Snakefile does, and show a traceback.
    load_config(
        *(read_config_file(Path(file)) for file in options.configfile or []), split_assignments(options.config or [])
    )
    try:
        succeeded = args_to_api(options, parser)
    except Exception as error:
        print_exception(error)
        succeeded = False
    sys.exit(0 if succeeded else 1)
