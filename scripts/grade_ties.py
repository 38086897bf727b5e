"""Equal work on a busy machine: python scripts/grade_ties.py [GRADINGS [GRADE OPTIONS]]

Four copies of gemm's `cpu` are graded while every core is kept busy. Two are identical, and so share a time. The other
two have a variable renamed, and must tie by measurement. The load is tolerated, or there would be no scores to compare.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

from busy import busy_cores

from kernel_ladder.config import load_config
from kernel_ladder.files import write_text
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.variant.starter import starter_files

NAMES = {"a": "column", "b": "column", "c": "place", "d": "j"}
GRADE = ["grade", "gemm", "class", *(f"--set={axis}=256" for axis in "mnk"), "--score", "100", "60"]
TARGET = 19 / 20


def scores(folder: Path, number: int, options: tuple[str, ...]) -> list[str]:
    command = [sys.executable, "-m", "kernel_ladder", *GRADE, f"--out={number}", "--config=tolerated_load=4096"]
    subprocess.run([*command, *options], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with (folder / str(number) / "leaderboard.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row["score"] for row in sorted(csv.DictReader(file), key=lambda row: row["name"])]


def main(gradings: str = "20", *options: str) -> int:
    files, equal = starter_files(find_variant(load_config(), "gemm", "cpu")), 0
    with tempfile.TemporaryDirectory() as folder, busy_cores():
        for student, variable in NAMES.items():
            for name, text in files.items():
                write_text(Path(folder, "class", student, name), text.replace("column", variable))
        for number in range(int(gradings)):
            found = scores(Path(folder), number, options)
            equal += set(found) == {"100"}
            print(*found, flush=True)
    print(f"All four scores were equal in {equal} of {gradings} gradings")
    return int(equal < TARGET * int(gradings))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
