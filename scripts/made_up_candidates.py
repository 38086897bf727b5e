"""Workloads, and any number of different candidates for them, as a program that writes kernels would make."""

from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

WORKLOAD = """from dataclasses import dataclass

import numpy as np

import kernel_ladder as kl


@dataclass(frozen=True)
class Rows(kl.Workload):
    rows: int = 4096
    columns: int = 1024

    cases = {{"large": {{}}, "small": {{"rows": 64, "columns": 256}}}}

    def inputs(self, rng):
        return {{"x": rng.normal(0, 5, (self.rows, self.columns)).astype("float32")}}

    def reference(self, x):
        {reference}
"""
IN_C = """#include <math.h>
#include <stdlib.h>
#include <unistd.h>

void solve(const float* x, float* output, int rows, int columns) {{
    for (size_t row = 0; row < rows; ++row) {{
        const float* in = x + row * columns;
        float* out = output + row * columns;
        {row}
    }}
    {after};
}}
"""
IN_CUDA = """template <class T, class Join> __device__ T over_warp(T value, Join join) {{
    for (int step = 16; step; step /= 2) value = join(value, __shfl_xor_sync(~0u, value, step));
    return value;
}}
#define EACH(i) for (int i = threadIdx.x; i < columns; i += 32)
#define SUM(value) over_warp(value, [](auto a, auto b) {{ return a + b; }})
#define MAX(value) over_warp(value, [](float a, float b) {{ return fmaxf(a, b); }})

__global__ void by_rows(const float* x, float* output, int rows, int columns) {{
    const size_t row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= rows) return;
    const float* in = x + row * columns;
    float* out = output + row * columns;
    {row}
    {after};
}}

void solve(const float* x, float* output, int rows, int columns) {{
    by_rows<<<(rows + 3) / 4, dim3(32, 4)>>>(x, output, rows, columns);
}}
"""
ONE_THREAD = "#define EACH(i) for (int i = 0; i < columns; ++i)\n#define SUM(value) value\n#define MAX(value) value\n"
IN_TORCH = """# backend = "torch"
import torch


def solve(x):
    output = {torch}
    {after}
    return output
"""


@dataclass(frozen=True)
class Operation:
    reference: str
    row: str  # in C and in CUDA
    torch: str


OPERATIONS = {
    "softmax": Operation(
        "return (powers := np.exp(x - x.max(-1, keepdims=True))) / powers.sum(-1, keepdims=True)",
        "float top = -INFINITY; EACH(i) top = fmaxf(top, in[i]); top = MAX(top);"
        "double sum = 0; EACH(i) sum += expf(in[i] - top); sum = SUM(sum); EACH(i) out[i] = expf(in[i] - top) / sum;",
        "torch.softmax(x, -1)",
    ),
    "rms_norm": Operation(
        "return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)",
        "double sum = 0; EACH(i) sum += (double)in[i] * in[i]; sum = SUM(sum);"
        "const double scale = 1 / sqrt(sum / columns + 1e-5); EACH(i) out[i] = in[i] * scale;",
        "(x / (x.double().square().mean(-1, keepdim=True) + 1e-5).sqrt()).float()",
    ),
    "leaky_relu": Operation(
        "return np.where(x > 0, x, x / 8)",
        "EACH(i) out[i] = in[i] > 0 ? in[i] : in[i] / 8;",
        "torch.nn.functional.leaky_relu(x, 0.125)",
    ),
}
# What follows the right work, by suffix, and the status and cause that it must get.
FAULTS = {
    "right": ("ok", "", {".c": "", ".cu": "", ".py": ""}),
    "wrong": ("incorrect", "wrong_answer", {".c": "*output += 1", ".cu": "*out = 9e9f", ".py": "output[0, 0] += 1"}),
    "broken": ("failed", "build", {".c": "not C", ".cu": "not CUDA"}),
    "crashing": ("failed", "crash", {".c": "abort()", ".cu": "__trap()", ".py": "__import__('os').abort()"}),
    "spinning": ("failed", "time_limit", {".c": "for (volatile int i = 1; i;);", ".py": "while True: pass"}),
    "sleeping": ("failed", "time_limit", {".c": "if (fork()) pause(); else { setsid(); pause(); }"}),
}


def write_workload(folder: Path, operation: str) -> Path:
    path = folder / f"{operation}.py"
    path.write_text(WORKLOAD.format(reference=OPERATIONS[operation].reference))
    return path


def write_candidate(folder: Path, operation: str, suffix: str, fault: str = "right") -> Path:
    """One that no cache has seen."""
    path, parts = folder / f"{fault}_{token_hex(6)}{suffix}", vars(OPERATIONS[operation])
    form = {".c": ONE_THREAD + IN_C, ".cu": IN_CUDA, ".py": IN_TORCH}[suffix]
    comment = "#" if suffix == ".py" else "//"
    path.write_text(f"{form.format(**parts, after=FAULTS[fault][2][suffix])}{comment} {path.stem}\n")
    return path
