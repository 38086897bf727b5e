"""How long `kernel-ladder grade` takes on a class: python scripts/grade_class.py [COUNT [SIZE [GRADE OPTIONS]]]

Each submission is a zipped copy of one of gemm's CUDA rungs with a comment of its own, so each is compiled anew.
Every tenth leaves out the last row, and must fail. The case is a square product of SIZE, by default 512.
"""

import csv
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from time import monotonic
from zipfile import ZipFile

from kernel_ladder.config import load_config
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.variant.starter import starter_files

RUNGS = ("naive", "shared_memory", "register_tiled")
TARGET_S = 300


def write_class(folder: Path, count: int) -> None:
    config = load_config()
    starters = {rung: starter_files(find_variant(config, "gemm", rung)) for rung in RUNGS}
    for number in range(count):
        kind = "wrong" if number % 10 == 9 else RUNGS[number % len(RUNGS)]
        files = dict(starters.get(kind, starters["naive"]))
        files["kernel.cu"] += f"// Submission {number}\n"
        if kind == "wrong":
            files["kernel.cu"] = files["kernel.cu"].replace("row >= m", "row >= m - 1")
        with ZipFile(folder / f"{kind}-{number:02}.zip", "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def main(count: str = "50", size: str = "512", *options: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        submissions = Path(folder, "class")
        submissions.mkdir()
        write_class(submissions, int(count))
        case = [f"--set={name}={size}" for name in "mnk"]
        started = monotonic()
        command = [sys.executable, "-m", "kernel_ladder", "grade", "gemm", "class", "--ban-libraries", *case, *options]
        subprocess.run(command, cwd=folder, check=True)
        seconds = monotonic() - started
        board, rows = (read_rows(Path(folder, "grades", name)) for name in ("leaderboard.csv", "gradebook.csv"))

    ranks: dict[str, Counter[str]] = defaultdict(Counter)
    places = {row["name"]: row["rank"] for row in board}
    for row in rows:
        ranks[row["name"].partition("-")[0]][places.get(row["name"], row["status"])] += 1
    for kind, counts in ranks.items():
        print(f"{kind}: {', '.join(f'{times} × {rank}' for rank, times in counts.items())}")
    device = board[0]["device"] if board else "no timed device"
    misjudged = sum(row["status"] != ("fail" if row["name"].startswith("wrong") else "pass") for row in rows)
    print(f"{len(rows)} submissions in {seconds:.0f} s on {device}; {misjudged} misjudged")
    return int(misjudged > 0 or seconds > TARGET_S)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
