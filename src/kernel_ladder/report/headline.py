"""The figures in the README and the docs, written from the published records.

Run `python -m kernel_ladder.report.headline` in a checkout after publishing a run as h100.
"""

import re
from functools import partial
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.paths import ROOT
from kernel_ladder.report.findings import best_by_precision, headlines
from kernel_ladder.report.looks import assign_looks
from kernel_ladder.report.plots.gallery import render
from kernel_ladder.report.plots.ladders import against_peers
from kernel_ladder.report.runs import REFERENCE_RUN, Run, load_run
from kernel_ladder.report.tables import findings_table, markdown_text

PLOT = "docs/headline.svg"


def generated_files(run: Run, root: Path) -> dict[Path, str]:
    """What each file under `root` must hold to agree with `run`."""
    found = headlines(run.rows)
    origin = f"Median compute times on {markdown_text(' and '.join(run.hardware))}, {run.date}."
    headline = f"![The best variants against the best libraries]({PLOT})\n\n{findings_table(found).markdown()}"
    headline += f"\n{origin} Each workload's first case is shown.\n"
    tuned = f"{findings_table(best_by_precision(run.rows)).markdown()}\n{origin}\n"
    looks = assign_looks(run.records + run.sweeps)
    svg, _ = render(partial(against_peers, f"Against the libraries on {run.hardware[0]}", found, looks))
    return {
        root / "README.md": _with_block(root / "README.md", "headline", headline),
        root / "docs/performance.md": _with_block(root / "docs/performance.md", "tuned", tuned),
        root / PLOT: svg.decode(),
    }


def _with_block(path: Path, name: str, block: str) -> str:
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    text, count = re.subn(
        f"{start}.*?{end}", lambda _: f"{start}\n{block}{end}", path.read_text(encoding="utf-8"), flags=re.DOTALL
    )
    if count != 1:
        raise InputError(f"{path} must hold {start} and {end} once")
    return text


if __name__ == "__main__":
    for file, content in generated_files(load_run(REFERENCE_RUN), ROOT).items():
        write_text(file, content)
        print(f"Wrote {file.relative_to(ROOT)}")
