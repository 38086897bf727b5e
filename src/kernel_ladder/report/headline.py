"""The figures in the README and the docs, written from the published records.

Run `python -m kernel_ladder.report.headline` in a checkout after publishing a run as h100.
"""

import re
from functools import partial
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.paths import ROOT
from kernel_ladder.report.canvas import render_plot
from kernel_ladder.report.findings import against_peers, by_sweep, overview, sweep_text
from kernel_ladder.report.plots import overview_plot
from kernel_ladder.report.rows import FLAG, FLAG_NOTE, OLDER_RULE, REFERENCE_RUN, by_workload
from kernel_ladder.report.runs import Run, load_run
from kernel_ladder.report.summary import BY_PRECISION, scores, scores_table
from kernel_ladder.report.tables import findings_table
from kernel_ladder.report.text import markdown_text

PLOT = "docs/headline.svg"


def generated_files(run: Run, root: Path) -> dict[Path, str]:
    """What each file under `root` must hold to agree with `run`."""
    found = overview(run)
    origin = f"Kernel times on {markdown_text(' and '.join(run.hardware))}, {run.date}."
    origin += f" {OLDER_RULE}" if run.uses_older_rule else ""
    picture = f"![The best variant of every case and shape against the best library]({PLOT})"
    shapes = against_peers(run.shape_rows)
    moved = [each for each in against_peers(run.rows, "with_transfers") if each.row.moves_data]
    ladders = by_workload(run.rows)
    sweeps = [
        "- " + markdown_text(f"{workload}, by {name}. {sweep_text(points, ladders.get(workload, []))}") + "\n"
        for (workload, name), points in by_sweep(run.sweep_rows).items()
    ]
    blocks = {
        "README.md": {"headline": f"{picture}\n\n{scores_table(scores(found)).markdown()}\n{origin}\n"},
        "docs/performance.md": {
            "origin": f"{origin}\n",
            "cases": findings_table(against_peers(run.rows), whole_names=True).markdown(),
            "shapes": scores_table(scores(shapes, BY_PRECISION)).markdown(),
            "each-shape": findings_table(shapes, whole_names=True, sizes=False).markdown(),
            "transfers": findings_table(moved, whole_names=True, sizes=False).markdown(),
            "sweeps": "".join(sweeps),
        },
    }
    title = f"Against the libraries on {run.hardware[0]}"
    files = {root / PLOT: render_plot(partial(overview_plot, title, scores(found, BY_PRECISION)))[0].decode()}
    for file, own in blocks.items():
        text = (root / file).read_text(encoding="utf-8")
        for name, block in own.items():
            note = f"\n{FLAG_NOTE}\n" if FLAG in block else ""
            text = _with_block(text, file, name, (block or "The published run has none.\n") + note)
        files[root / file] = text
    return files


def _with_block(text: str, file: str, name: str, block: str) -> str:
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    text, count = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{block}{end}", text, flags=re.DOTALL)
    if count != 1:
        raise InputError(f"{file} must hold {start} and {end} once")
    return text


if __name__ == "__main__":
    for file, content in generated_files(load_run(REFERENCE_RUN), ROOT).items():
        write_text(file, content)
        print(f"Wrote {file.relative_to(ROOT)}")
