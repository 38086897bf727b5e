"""What the user asked Snakemake for."""

import sys
from argparse import Namespace
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from kernel_ladder.spec.config import split_assignments


@dataclass(frozen=True)
class Request:
    targets: list[str] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)  # the targets of --force and --forcerun
    config: dict[str, str] = field(default_factory=dict)  # as typed: Snakemake would read the path 007 as 7
    runs_jobs: bool = True
    on_cluster: bool = False
    verbose: bool = True


def snakemake_options() -> Namespace:
    from snakemake.cli import parse_args

    try:
        with redirect_stderr(StringIO()) as said:  # Snakemake names its profiles each time.
            return parse_args(sys.argv[1:])[1]
    except SystemExit:
        sys.stderr.write("".join(said.getvalue().splitlines(keepends=True)[-1:]))
        raise


def read_request() -> Request:
    """Snakemake parses the Snakefile before it hands over its options, so they are read from its command line."""
    if "snakemake" not in Path(sys.argv[0]).parts[-2:]:  # Another program drives Snakemake through its API.
        return Request()
    options = snakemake_options()
    forced = list(options.forcerun or [])
    only_looks = options.dryrun or options.dag or options.rulegraph or options.lint or options.summary
    return Request(
        targets=list(options.targets or forced),
        forced=[*forced, *(options.targets or [] if options.force else [])],
        config=split_assignments(options.config or []),
        runs_jobs=not (only_looks or options.list_rules or options.report),
        on_cluster=options.executor not in (None, "local", "dryrun", "touch"),
        verbose=options.verbose or options.printshellcmds,
    )
