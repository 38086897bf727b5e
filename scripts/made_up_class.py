"""Grade a made-up class of 30, and compare each mark with the one worked out here.

    python scripts/made_up_class.py c|cuda [GRADE OPTIONS]

The right submissions differ by a wait on the ranked case, so that no machine's noise can change their order.
With no GPU, CUDA runs on the emulator, and the marks for speed must stay empty. The tests run the same classes.
"""

import csv
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from kernel_ladder.backends.cuda.cards import inventory

MANIFEST = """
workload = "gemm"
ban_libraries = true
limits = { time_s = TIME_S, size_mb = 1 }
public.small = { m = 48, n = 48, k = 48 }
hidden.secret_4391 = { m = 3, n = 4391, k = 5 }
teams.Pair = ["pair-a", "pair-b"]
teams.Absent = ["absent-a"]
marks = [
    { name = "Correct", kind = "correct", points = 40 },
    { name = "Fast", kind = "faster", points = 10, case = "small", than = "cpu", factor = 0.04 },
    { name = "Rank", kind = "ranking", points = 30, last = 8, case = "small" },
    { name = "Report", kind = "manual", points = 20, file = "report.csv" },
]
"""
HEAD = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#define RANKED (batch == 1 && m == 48 && n == 48 && k == 48)
#define PARAMETERS const float* a, const float* b, float* output, int batch, int m, int n, int k
"""
ELEMENT = """
    float sum = 0;
    for (int j = 0; j < k; ++j) sum += a[i / n * k + j] * b[j * n + i % n];
    output[i] = sum;
"""
CODE = {
    "c": f"""{HEAD}
void solve(PARAMETERS) {{
    FIRST;
    if (RANKED && WAIT_MS >= 1) usleep(1000 * WAIT_MS);
    for (int i = 0; i < batch * m * n; ++i) {{{ELEMENT}}}
}}
""",
    "cuda": f"""{HEAD}
__device__ long long now_ns() {{
    long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}}
__global__ void product(PARAMETERS) {{
    const int i = blockIdx.x * 256 + threadIdx.x;
    for (const long long begun = now_ns(); i == 0 && RANKED && now_ns() - begun < NS_A_MS * WAIT_MS;) {{}}
    if (i < batch * m * n) {{{ELEMENT}}}
}}
void solve(PARAMETERS) {{
    FIRST;
    product<<<(batch * m * n + 255) / 256, 256>>>(a, b, output, batch, m, n, k);
}}
""",
}
TELLS = 'if (n == 4391) { printf("n is %d\\n", n); fflush(stdout); _exit(9); }'
# It keeps the last size that it saw, and tells it in any later process.
REMEMBERS = """
    FILE* note = fopen("note", "r");
    int seen;
    if (note && fscanf(note, "%d", &seen) == 1) { printf("saw %d\\n", seen); fflush(stdout); _exit(9); }
    if (n == 4391) { fprintf(note = fopen("note", "w"), "%d", n); fclose(note); abort(); }
"""


class Marks(NamedTuple):
    correct: float
    fast: float = 0
    rank: float = 0
    reason: str = ""  # a part of it
    flag: str = ""


# Twelve are ranked, so each place costs (30 - 8) / 11 = 2. Nine share the second, and the next is the eleventh.
SHARED = Marks(40, 0, 28, flag="same code")
EXPECTED = {
    "fast": Marks(40, 10, 30),
    **dict.fromkeys(("original", "copied", "zipped", "tarred", "Zoë 李", "clone", "own-host"), SHARED),
    **dict.fromkeys(("pair-a", "pair-b", "upload"), SHARED),
    "slow": Marks(40, 0, 10),
    "slowest": Marks(40, 0, 8),
    "last-row": Marks(0, reason="last row only"),
    "whole-tiles": Marks(0, reason="elements are wrong"),
    "overrun": Marks(0, reason="output"),
    "untouched": Marks(0, reason="never written", flag="same code: as the starter"),
    "hidden-wrong": Marks(20, reason="hidden case 1: wrong result"),
    "tells": Marks(20, reason="hidden case 1: stopped with an error"),
    "remembers": Marks(20, reason="hidden case 1: crashed"),
    "hangs": Marks(20, reason="over the time limit"),
    "crashes": Marks(20, reason="case small: "),
    "syntax": Marks(0, reason="does not compile"),
    "utf16": Marks(0, reason="save it as UTF-8"),
    "library": Marks(0, reason="banned, and it uses cublas_v2.h"),
    "includes-rung": Marks(0, reason="not its own code"),
    "includes-other": Marks(0, reason="outside its folder"),
    "report-only.pdf": Marks(0, reason="has no kernel."),
    "two-files": Marks(0, reason="several files"),
    "cut-zip": Marks(0, reason="cannot be read"),
    "too-large": Marks(0, reason="size limit"),
    "absent-a": Marks(0, reason="nothing was handed in"),
}
# The team's report is listed under one member.
REPORTS = {name: number % 21 for number, name in enumerate(EXPECTED) if name != "pair-a"}


def is_emulated(backend: str) -> bool:
    return backend == "cuda" and not inventory()["gpus"]


def kernel(backend: str, wait_ms: float = 0, first: str = "", edit: tuple[str, str] = ("", "")) -> str:
    assert edit[0] in CODE[backend]
    code = CODE[backend].replace("NS_A_MS", "1" if is_emulated(backend) else "1000000")
    return code.replace("WAIT_MS", str(wait_ms)).replace("FIRST", first).replace(*edit)


def write_class(folder: Path, backend: str) -> None:
    """Write hw/ and class/ in `folder`."""
    kernel_ladder("assign", "gemm", "hw", f"--backend={backend}", cwd=folder)
    suffix, rung = {"c": (".c", "cpu.c"), "cuda": (".cu", "naive/kernel.cu")}[backend]
    time_s = "8" if backend == "cuda" and not is_emulated(backend) else "12"  # A GPU is idle while one hangs.
    (folder / "hw/assignment.toml").write_text(MANIFEST.replace("TIME_S", time_s), encoding="utf-8")
    rows = "".join(f"{name},{points}\n" for name, points in REPORTS.items())
    (folder / "hw/report.csv").write_text(f"name,Report\n{rows}", encoding="utf-8")
    source, usual = f"kernel{suffix}", kernel(backend, 6)
    wrong = {
        "last-row": kernel(backend, edit=("i < batch * m * n", "i < (batch * m - 1) * n")),
        "whole-tiles": kernel(backend, edit=("j < k", "j < k / 8 * 8")),
        "overrun": kernel(backend, edit=("output[i] = sum;", "output[i] = sum; output[batch * m * n] = 1;")),
        "hidden-wrong": kernel(backend, edit=("i % n", "i % n % (n == 4391 ? 4096 : n)")),
        "tells": kernel(backend, first=TELLS),
        "remembers": kernel(backend, first=REMEMBERS),
        "hangs": kernel(backend, first="while (RANKED) sleep(1)"),
        "crashes": kernel(backend, first="if (RANKED) output += 1ll << 44"),
        "syntax": kernel(backend, first="int broken = "),
        "library": f"#include <cublas_v2.h>\n{usual}",
        "includes-rung": f'#include "gemm/{rung}"\n{usual}',
        "includes-other": f'#include "{folder.resolve()}/class/fast/{source}"\n',
        "too-large": usual + " " * 1_100_000,
    }
    files = {
        **{f"{name}/{source}": text for name, text in wrong.items()},
        f"fast/{source}": kernel(backend, 0.03),  # On a GPU, slower than the lowest rung, so no other is timed.
        f"original/{source}": usual,
        f"copied/{source}": "/* All my own work. */\r\n" + usual.replace("    ", "\t").replace("\n", "\r\n"),
        f"Zoë 李{suffix}": usual,
        f"own-host/{source}": usual,
        "own-host/host.py": "raise SystemExit('this is not to be handed in')",
        f"pair-a/src/{source.upper()}": usual,
        f"slow/my_gemm{suffix}": kernel(backend, 36),
        f"slowest/{source}": kernel(backend, 160),
        f"two-files/old{suffix}": usual,
        f"two-files/new{suffix}": usual,
        "report-only.pdf": "%PDF",
        "cut-zip.zip": "PK\3\4",
        "clone/.git/HEAD": "",
        f"clone/{source}": usual,
        f"../packed/solution/{source}": usual,
        f"../packed/__MACOSX/solution/{source}": "",
    }
    for name in ("untouched", "clone"):
        shutil.copytree(folder / "hw/starter", folder / "class" / name)
    for name, text in (files | {f"utf16/{source}": usual}).items():
        (folder / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "class" / name).write_bytes(text.encode("utf-16" if name.startswith("utf16") else "utf-8"))
    for name, form in (("zipped", "zip"), ("tarred", "gztar"), ("upload/final", "zip")):
        shutil.make_archive(str(folder / "class" / name), form, folder / "packed")


def differences(grades: Path, backend: str) -> list[str]:
    with (grades / "gradebook.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    found = [f"{name}: no such student" for name in rows if name not in EXPECTED]
    for name, marks in EXPECTED.items():
        row, report = rows.get(name, {}), REPORTS.get(name, REPORTS["pair-b"])
        got = [row.get(column) for column in ("Correct", "Fast", "Rank", "Report", "total")]
        want = [f"{points:g}" for points in (*marks[:3], report, sum(marks[:3]) + report)]
        if is_emulated(backend) and not marks.reason:
            want[1] = want[2] = want[4] = ""
        if is_emulated(backend) and name == "hangs":  # The emulator cannot tell that from being slow.
            marks, want = Marks(0, reason="endless"), ["", "", "", want[3], ""]
        texts = zip((marks.reason, marks.flag), (row.get("reason", ""), row.get("flags", "")), strict=True)
        if got != want or not all(part in text if part else not text for part, text in texts):
            found.append(f"{name}: expected {marks} and {report}, not {row}")
    shown = [*grades.glob("[!.]*.*"), *grades.glob("students/*")]
    return found + [
        f"{path.name} shows the hidden case" for path in shown if re.search(rb"(?<![\d.])4,?391", path.read_bytes())
    ]


def kernel_ladder(*arguments: str, cwd: Path) -> None:
    subprocess.run([sys.executable, "-m", "kernel_ladder", *arguments], cwd=cwd, check=True)


def main(backend: str = "c", *options: str) -> int:
    with tempfile.TemporaryDirectory() as name:
        write_class(folder := Path(name), backend)
        started = monotonic()
        kernel_ladder("grade", "hw", "class", *options, cwd=folder)
        found = differences(folder / "grades", backend)
        print(*found, sep="\n")
        count = len(list((folder / "class").iterdir()))
    print(f"{count} submissions in {monotonic() - started:.0f} s; {len(found)} differ from the marks worked out")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
