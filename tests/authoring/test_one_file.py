import re
from importlib.util import find_spec

import pytest
from one_file import DOUBLE, MIXED, run_file, write_workload
from support import quick_config, run_variant

from kernel_ladder.variant.finding import function_variant
from kernel_ladder.workload.cases import find_case

LOOP = "for (int i = 0; i < count; ++i) output[i] = 2 * x[i];"
CUDA_DOUBLE = """
template <class T, int FACTOR>
__global__ void times(const T* x, T* output, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) output[i] = float(x[i]) * FACTOR;
}
LINKAGE void solve(const TYPE* x, TYPE* output, int count) { times<TYPE, 2><<<1, THREADS>>>(x, output, count); }
"""
MIXED_IN_C = """
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
void solve(int count, int* total, float* y, float scale, const int* ids, const bool* keep, const uint16_t* x,
           const char* mode) {
    *total = strcmp(mode, "plain");
    for (int i = 0; i < count; ++i) {
        const union { uint32_t bits; float value; } wide = {(uint32_t)x[i] << 16};
        y[i] = wide.value * scale * keep[i];
        *total += ids[i] * keep[i];
    }
}
"""
MIXED_IN_CUDA = """
#include <cuda_bf16.h>
__global__ void mixed(const __nv_bfloat16* x, const bool* keep, const int* ids, float scale, float* y, int* total) {
    const int i = blockIdx.x;
    y[i] = float(x[i]) * scale * keep[i];
    atomicAdd(total, ids[i] * keep[i]);
}
void solve(const __nv_bfloat16* x, const bool* keep, const int* ids, float scale, float* y, int* total, int count) {
    cudaMemset(total, 0, sizeof(int));
    mixed<<<count, 1>>>(x, keep, ids, scale, y, total);
    cudaDeviceSynchronize();
}
"""
RETURNS_MIXED = "def solve(x, keep, ids, scale):\n    return x * scale * keep, (ids * keep).sum()\n"


def needs(package, *values, gpu=False):
    marks = [pytest.mark.skipif(not find_spec(package), reason=f"{package} is not installed")]
    return pytest.param(*values, marks=marks + [pytest.mark.gpu] * gpu)


def cuda_double(linkage="", kind="float", threads=64):
    return CUDA_DOUBLE.replace("LINKAGE", linkage).replace("TYPE", kind).replace("THREADS", str(threads))


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("mine.c", f"typedef float real;\nvoid solve(long count, real output[], const real* restrict x) {{ {LOOP} }}"),
        ("mine.cpp", f"namespace my {{ void solve(const float* x, float* output, int count = 1) {{ {LOOP} }} }}"),
        ("returns.py", "def solve(x, factor=2):\n    return factor * x\n"),
        ("FILLS.PY", "def solve(output, x, count):\n    output[:count] = 2 * x\n"),
        ("wider.py", "def solve(**inputs):\n    return {'output': 2 * inputs['x'].astype('float64')}\n"),
        ("strided.py", "def solve(*inputs):\n    return (2 * inputs[0]).repeat(2)[::2]\n"),
        pytest.param("mine.cu", cuda_double(), marks=pytest.mark.gpu),
        pytest.param("plain.cu", cuda_double('extern "C"'), marks=pytest.mark.gpu),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_solve_is_checked_and_timed(tmp_path, name, code):
    result = run_file(tmp_path, name, code, times=True)
    assert result.status == "ok" and result.kernel.median_ms > 0, result.reason


@pytest.mark.parametrize(
    ("name", "code", "backend"),
    [
        ("mine.c", MIXED_IN_C, None),
        ("mine.py", RETURNS_MIXED, None),
        needs("torch", "mine.py", RETURNS_MIXED, "torch"),
        needs("jax", "mine.py", RETURNS_MIXED, "jax"),
        pytest.param("mine.cu", MIXED_IN_CUDA, None, marks=pytest.mark.gpu),
    ],
    ids=["c", "numpy", "torch", "jax", "cuda"],
)
def test_several_inputs_and_outputs_of_any_type(tmp_path, name, code, backend):
    # The outputs take the inputs' narrowest type, so a float needs the class that has it.
    precision = None if name == "mine.py" else "fp32"
    result = run_file(tmp_path, name, code, MIXED, backend=backend, precision=precision)
    assert result.status == "ok", result.reason


@pytest.mark.parametrize(
    ("name", "code", "backend"),
    [
        ("mine.py", "# precision = 'bf16'\ndef solve(x):\n    assert x.dtype == 'bfloat16'\n    return x + x\n", None),
        needs("cupy", "mine.py", "# precision = 'fp16'\ndef solve(x):\n    return x + x\n", "cupy", gpu=True),
        pytest.param(
            "mine.cu",
            '// precision = "fp16"\n#include <cuda_fp16.h>\n' + cuda_double(kind="half"),
            None,
            marks=pytest.mark.gpu,
        ),
    ],
    ids=["numpy", "cupy", "cuda"],
)
def test_a_narrow_precision_has_narrow_arrays(tmp_path, name, code, backend):
    result = run_file(tmp_path, name, code, backend=backend)
    assert result.status == "ok" and result.error > 1e-5, result.reason


def test_a_result_that_is_an_input_is_copied_and_not_poisoned(tmp_path):
    result = run_file(tmp_path, "mine.py", "def solve(x):\n    return x\n", DOUBLE.replace("2 * x", "x"), times=True)
    assert result.status == "ok", result.reason


def test_a_function_is_a_variant(tmp_path):
    config, factor = quick_config(), 2
    case = find_case(config, write_workload(tmp_path / "double"))
    record = run_variant(function_variant("double", lambda x: factor * x, "fp32"), [case], config)
    assert record.status == "ok" and "factor * x" in record.sources["lambda.py"], record.worst.reason


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("a.c", "\nvoid solve(float* x, float* output, int counts) {}", r"a\.c, line 2: .*did you mean 'count'"),
        ("a.c", "void solve(const float* x) {}", r"a\.c, line 1: solve has no parameter for the output 'output'"),
        ("a.c", "void solve(double* x, float* output) {}", r'`double\* x` .* is float32.* precision = "fp64"'),
        ("a.c", "void solve(float x, float* output) {}", "`float x` must be a pointer"),
        ("a.c", "void solve(float* output, int* count) {}", r"a\.c, line 1: argument 2 of solve is `int\* count`"),
        ("a.c", "static void solve(float* output) {}", "defines no function `solve` .a static one"),
        ("a.py", "\ndef solve(y):\n    pass", r"a\.py, line 2: .*'y' .*inputs: x; outputs: output; fields: count"),
        ("a.py", "def solve(x):\n    pass", r"a\.py, line 1: solve returned None; return 'output'"),
        ("a.py", "def solve(x):\n    return x[1:]", r"solve returned float32 \(\d+,\) for 'output', which is"),
        ("a.py", "def solve(x):\n    return x / none", r"NameError: .*\(a\.py, line 2\)"),
        ("a.py", "def solve(x)\n", r"SyntaxError: .*\(a\.py, line 1\)"),
        ("a.py", "def run(x):\n    pass", "a.py must define .* a function `solve`"),
        needs("torch", "a.py", "import torch\ndef solve(x):\n    return torch.add(x, x)", "pass --backend torch"),
        pytest.param("a.cu", cuda_double(threads=2048), r"a\.cu, line 6: .*failed: invalid", marks=pytest.mark.gpu),
        pytest.param("a.cu", "void solve(float* x, float* output) { exit(3); }", "status 3", marks=pytest.mark.gpu),
    ],
    ids=lambda value: re.sub(r"\W+", "_", value)[-16:],
)
def test_a_mistake_gets_its_file_and_line(tmp_path, name, code, message):
    result = run_file(tmp_path, name, code)
    assert result.status == "failed" and re.search(message, result.reason), result.reason
