"""Each wrong kernel here gives the right answer, so only a sanitizer can reject it."""

from dataclasses import dataclass

import numpy as np
import pytest
from one_file import run_file, write_workload
from support import quick_config

import kernel_ladder as kl
from kernel_ladder.backends.c_sanitizers import ADDRESS, THREAD, runtime_library
from kernel_ladder.errors import Unsupported
from kernel_ladder.measure.sanitizing import Sanitizing

try:
    runtime_library(ADDRESS), runtime_library(THREAD)
except Unsupported as error:
    pytest.skip(str(error), allow_module_level=True)

DOUBLING = "for (int i = 0; i < count; i++) output[i] = 2 * x[i];"


def run_c(folder, body, head="", name="mine.c"):
    code = (
        f"{head}\n#include <stdlib.h>\nvoid solve(const float* x, float* output, int count) {{\n{body}\n{DOUBLING}\n}}"
    )
    return run_file(folder, name, code)


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("volatile float past = x[count];", "out_of_bounds", "a read of 4 bytes outside the array"),
        ("volatile char before = ((char*)x)[-1];", "out_of_bounds", "outside the array"),
        ("float own[4], *volatile at = own; at[4] = 1;", "out_of_bounds", "a write of 4 bytes past the end"),
        ("float* own = malloc(8); free(own); *(volatile float*)own;", "freed", "has freed"),
    ],
)
def test_a_bad_access_is_incorrect_with_its_line(tmp_path, body, kind, words):
    result = run_c(tmp_path, body, name="my kernel.c")
    assert (result.status, result.cause) == ("incorrect", "sanitizer")
    assert result.reason.startswith("my kernel.c, line 4: ")
    assert words in result.reason
    assert {"kind": kind, "file": "my kernel.c", "line": 4}.items() <= result.fault.items()
    assert result.fault["sizes"]["count"] != 300


def test_undefined_behaviour_is_only_noted(tmp_path):
    result = run_c(tmp_path, "volatile int most = 2147483647; most = most + count;")
    assert (result.status, result.checks[ADDRESS]) == ("ok", "ran")
    assert any("mine.c, line 4: signed integer overflow" in flag for flag in result.flags)


@pytest.mark.parametrize(
    "body",
    [
        "volatile float sum = 0;\n#pragma omp parallel for\nfor (int i = 0; i < count; i++) sum += x[i];",
        "volatile int last;\n#pragma omp parallel for schedule(dynamic)\nfor (int i = 0; i < count; i++) last = i;",
    ],
)
def test_an_openmp_race_is_incorrect(tmp_path, body):
    result = run_c(tmp_path, body)
    assert (result.status, result.fault["kind"], result.fault["line"]) == ("incorrect", "race", 6)


def test_a_race_between_threads_that_a_header_starts_is_incorrect(tmp_path):
    (tmp_path / "pool.h").write_text("#include <thread>\n")
    body = "volatile int n = 0; std::thread other([&] { n = 1; }); n = 2; other.join();"
    result = run_c(tmp_path, body, '#include "pool.h"', "mine.cpp")
    assert (result.status, result.fault["kind"], result.fault["line"]) == ("incorrect", "race", 4)


@pytest.mark.parametrize(
    ("head", "pragma"), [("// parallel = false", "#pragma omp parallel for"), ("", "// #pragma omp parallel for")]
)
def test_a_loop_that_is_kept_to_one_thread_has_no_race(tmp_path, head, pragma):
    result = run_c(tmp_path, f"volatile float sum = 0;\n{pragma}\nfor (int i = 0; i < count; i++) sum += x[i];", head)
    assert result.status == "ok"
    assert THREAD not in result.checks


ORDERED_BY_OPENMP = """
float sum = 0, most = 0, total = 0; int calls = 0;
omp_lock_t lock; omp_init_lock(&lock);
#pragma omp parallel
for (int round = 0; round < 3; round++) {
    #pragma omp for reduction(+ : sum) reduction(max : most)
    for (int i = 0; i < count; i++) { output[i] = x[i]; sum += x[i]; most = x[i] > most ? x[i] : most; }
    #pragma omp for schedule(dynamic)
    for (int i = 0; i < count; i++) { volatile float other = output[count - 1 - i]; }
    #pragma omp critical
    total += 1;
    #pragma omp barrier
    omp_set_lock(&lock); total += 1; omp_unset_lock(&lock);
    #pragma omp atomic
    calls++;
    #pragma omp barrier
    #pragma omp single
    total = sum + most;
}
volatile float kept = total + calls;
"""


@pytest.mark.parametrize("name", ["mine.c", "mine.cpp"])
def test_what_openmp_orders_is_no_race(tmp_path, name):
    result = run_c(tmp_path, ORDERED_BY_OPENMP, "// parallel = true\n#include <omp.h>", name)
    assert (result.status, result.checks[THREAD]) == ("ok", "ran"), result.reason


def test_tasks_are_not_checked_for_races_and_the_result_says_so(tmp_path):
    body = "volatile int n = 0;\n#pragma omp parallel\n#pragma omp single\n{\n#pragma omp task\nn++;\n}\nn++;"
    result = run_c(tmp_path, body, "// parallel = true")
    assert result.status == "ok"
    assert "GOMP_task" in result.checks[THREAD]


def test_the_sanitizer_is_paid_once_and_again_after_an_edit(tmp_path, monkeypatch):
    runs, run = [], Sanitizing.run
    monkeypatch.setattr(Sanitizing, "run", lambda *arguments: runs.append(1) or run(*arguments))
    workload, source = write_workload(tmp_path / "ladder"), tmp_path / "mine.c"
    source.write_text(f'void solve(const float* x, float* output, int count) {{\n#include "body.h"\n{DOUBLING}}}')
    (tmp_path / "body.h").write_text("")
    for _ in range(2):
        kl.check(workload, source, config=dict(quick_config()))
    assert len(runs) == 1
    (tmp_path / "body.h").write_text("volatile float past = x[count];")
    with pytest.raises(AssertionError, match=r"body\.h, line 1"):
        kl.check(workload, source, config=dict(quick_config()))


def test_a_sanitizer_that_the_system_kills_is_run_again(tmp_path):
    mark = tmp_path / "killed once"
    kill = f'#ifdef __SANITIZE_ADDRESS__\nif (!mkdir("{mark}", 0700)) raise(SIGKILL);\n#endif'
    result = run_c(tmp_path, f"\n{kill}\nvolatile float past = x[count];", "#include <signal.h>\n#include <sys/stat.h>")
    assert mark.exists()
    assert (result.status, result.fault["kind"]) == ("incorrect", "out_of_bounds")


@dataclass(frozen=True)
class FirstColumn(kl.Workload):
    rows: int = 5
    columns: int = 4096

    def inputs(self, rng):
        return {"x": np.frombuffer(rng.bytes(self.rows * self.columns), np.uint8).reshape(self.rows, -1)}

    def reference(self, x):
        return x[:, 0]


FIRST_COLUMN = """void solve(const unsigned char* x, unsigned char* output, int rows, int columns) {{
    for (int row = 0; row < rows; ++row) output[row] = x[{offset}];
    {after};
}}"""


def bench_first_column(folder, rows, offset="(long)row * columns", after=""):
    (folder / "mine.c").write_text(FIRST_COLUMN.format(offset=offset, after=after))
    return kl.bench(FirstColumn(rows), folder / "mine.c", config=dict(quick_config())).record.worst


@pytest.mark.parametrize(("int_max", "status"), [(5 * 4096 - 1, "incorrect"), (5 * 4096, "ok")])
def test_a_huge_case_is_sanitized_itself(tmp_path, monkeypatch, int_max, status):
    monkeypatch.setattr("kernel_ladder.measure.sanitizing.INT_MAX", int_max)
    result = bench_first_column(tmp_path, 5, after="if (columns == 4096) *(volatile char*)&x[-1]")
    assert result.status == status, result.reason


@pytest.mark.opt_in
def test_an_offset_that_overflows_is_found_even_where_the_compiler_widens_it(tmp_path):
    assert bench_first_column(tmp_path, 2**19 + 9).status == "ok"
    result = bench_first_column(tmp_path, 2**19 + 9, "row * columns")
    assert (result.status, result.fault["kind"], result.fault["line"]) == ("incorrect", "overflow", 2), result.reason


@dataclass(frozen=True)
class Costly(kl.Workload):
    count: int = 300
    cost: float = 1e3  # for each element

    def inputs(self, rng):
        return {"x": rng.normal(size=self.count).astype(np.float32)}

    def reference(self, x):
        return 2 * x

    def check_shapes(self):
        return [Costly(count, self.cost) for count in (200, 20)]

    def dense_flops(self):
        return self.cost * self.count


@pytest.mark.parametrize(("cost", "faulty", "is_found"), [(1e3, 200, True), (1e7, 200, False), (1e8, 20, True)])
def test_a_very_costly_shape_is_sanitized_only_if_it_is_the_cheapest(tmp_path, cost, faulty, is_found):
    fault = f"if (count == {faulty}) {{ volatile float past = x[count]; }}"
    (tmp_path / "mine.c").write_text(f"void solve(const float* x, float* output, int count) {{ {fault} {DOUBLING} }}")
    result = kl.bench(Costly(cost=cost), tmp_path / "mine.c", config=dict(quick_config(pass_budget_s=1e3)))
    assert result.record.worst.checks[ADDRESS] == "ran"
    assert result.status == ("incorrect" if is_found else "ok")
