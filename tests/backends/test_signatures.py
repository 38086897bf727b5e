"""Names and types come from the compiler, so nothing in the text can mislead."""

import shutil
import subprocess
from importlib.util import find_spec

import pytest
from one_file import run_gemm
from support import needs_nvcc, quick_config, write_gemm_variant

from kernel_ladder.backends.cuda.nvcc import compile_variant, report_without_gpu
from kernel_ladder.backends.dwarf import DEBUG_FLAG, library_signatures
from kernel_ladder.backends.signature import find_signature, whole_sizes
from kernel_ladder.errors import InputError, VariantError
from kernel_ladder.variant.finding import read_variant

USUAL = "void gemm(const float* a, const float* b, float* c, int rows, int n, int k) {"
TWIN = f"#if 0\n{USUAL.replace('int', 'float')}}}\n#endif\n"
KERNELS = """
#define ENTRY(name) extern "C" __global__ void __launch_bounds__(32) name
typedef long int index_t;
enum Mode { plain };
struct alignas(64) Range { float low, high; };
template <class T> struct Wide { using type = double; };
ENTRY(first)(short unused, const __grid_constant__ Range range, const float4* vectors, index_t count, Mode mode) {}
namespace my {
__global__ void second(const unsigned* __restrict__ words, bool flag = true) {}
template <class T, unsigned N> __global__ void fill(T* out, typename Wide<T>::type value) { *out = value * N; }
template __global__ void fill<float, 2>(float*, double);
template __global__ void fill<int, 4>(int*, double);
}
"""
OPENCL = """
typedef INDEX index_t;
typedef float real;
#if 0
kernel void gemm(global int* a) {}
#endif
kernel void gemm(global const real* a, global const ELEMENT* b, global real* c, index_t n, index_t k) {
    const index_t i = get_global_id(0);
    c[i] = 0;
    for (index_t j = 0; j < k; ++j) c[i] += a[i / n * k + j] * b[j * n + i % n];
}
"""
OPENCL_HOST = """
from kernel_ladder.variant import Variant

class Host(Variant):
    def setup(self):
        gemm, c = self.device.kernel("gemm", defines={"INDEX": "long"}), self.output()
        self.compute = gemm.bind(c.size, 1, self.input("a"), self.input("b"), c, self.shape.n, self.shape.k)
"""


def edited(folder, old, new, before="", after=""):
    source = write_gemm_variant(folder) / "kernel.c"
    assert old in source.read_text()
    source.write_text(before + source.read_text().replace(old, new) + after)
    return folder


@pytest.mark.parametrize(
    "edit",
    [
        ("", "", "", TWIN),
        ("int rows", "index_t rows", "typedef long index_t;\n"),
        ("int k", "long int k"),
        (USUAL, "ENTRY(gemm) {", f"#define ENTRY(name) {USUAL.replace('gemm', 'name')[:-1]}\n"),
    ],
    ids=["inactive_twin", "typedef_scalar", "long_int", "macro"],
)
def test_a_right_kernel_is_called_rightly(tmp_path, edit):
    result = run_gemm(edited(tmp_path, *edit))
    assert result.status == "ok", result.reason


def test_a_typedef_hides_no_wrong_pointer(tmp_path):
    result = run_gemm(edited(tmp_path, "float* c", "real* c", "typedef double real;\n"))
    assert result.reason == (
        "argument 3 of gemm is `real* c`, but the host passed a buffer of float32 [on batch=2, m=67, n=35, k=21]"
    )


def test_a_file_in_another_encoding_gets_one_line(tmp_path):
    source = write_gemm_variant(tmp_path) / "kernel.c"
    source.write_text(source.read_text(), encoding="utf-16")
    assert run_gemm(tmp_path).reason == "kernel.c is not UTF-8 text; save it as UTF-8"
    (tmp_path / "variant.toml").write_text('backend = "c"  # 作业', encoding="gbk")
    with pytest.raises(InputError, match=r"variant\.toml is not UTF-8 text; save it as UTF-8$"):
        run_gemm(tmp_path)


def test_a_fractional_grid_is_refused():
    assert whole_sizes("gemm", "grid", (1024 / 256, 2)) == (4, 2)
    with pytest.raises(VariantError, match=r"gemm: the grid 3\.90625 is not a whole number"):
        whole_sizes("gemm", "grid", 1000 / 256)


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "kernel.cu").write_text(KERNELS)
    (tmp_path / "host.py").touch()
    (tmp_path / "variant.toml").write_text('backend = "cuda"\nprecision = "fp32"')
    return read_variant(tmp_path, "gemm")


@needs_nvcc
def test_cuda_kernels_are_found_by_any_of_their_names(kernels):
    signatures = compile_variant(kernels, (7, 5), quick_config()).signatures

    def types(name):
        return [f"{one.dtype}{'*' * one.pointer}" for one in find_signature(signatures, name).parameters]

    assert types("first") == ["int16", "None", "None*", "int64", "int32"]
    assert types("second") == types("my::second") == types("_ZN2my6secondEPKjb") == ["uint32*", "bool"]
    assert types("fill<int,4>") == ["int32*", "float64"]
    _, range_, vectors, count, _ = find_signature(signatures, "first").parameters
    assert (range_.size, vectors.offset - range_.offset, count.text) == (64, 64, "long count")
    with pytest.raises(VariantError, match=r"2 kernels named `fill`; ask for one of: my::fill<"):
        find_signature(signatures, "fill", "kernel")


@needs_nvcc
def test_a_template_is_instantiated_on_demand(kernels):
    signatures = compile_variant(kernels, (7, 5), quick_config(), instance="my::fill<short, 8>").signatures
    assert find_signature(signatures, "fill<short, 8>").parameters[0].dtype == "int16"


@needs_nvcc
def test_without_a_gpu_a_cuda_file_is_compiled_and_described(tmp_path):
    file = tmp_path / "mine.cu"
    file.write_text(
        "template <int N> __global__ void turn(float* x) {\n"
        "    __shared__ float tile[N]; tile[threadIdx.x] = *x; __syncthreads(); *x = tile[N - 1];\n"
        "}\nvoid solve(float* output) { turn<64><<<1, 64>>>(output); }\n"
    )
    report = report_without_gpu(read_variant(file, "gemm", "fp32"), quick_config())
    assert "turn<64>: " in report and "registers, 256 bytes of static shared memory, no spills" in report
    file.write_text("\nnonsense")
    with pytest.raises(VariantError, match=r"does not compile: .*mine\.cu\(2\): error"):
        report_without_gpu(read_variant(file, "gemm", "fp32"), quick_config())


@pytest.mark.skipif(not find_spec("pyopencl"), reason="PyOpenCL is not installed")
@pytest.mark.parametrize(("element", "reason"), [("real", ""), ("index_t", "argument 2 of gemm is `")])
def test_opencl_typedefs_are_resolved(tmp_path, element, reason):
    (tmp_path / "kernel.cl").write_text(OPENCL.replace("ELEMENT", element))
    (tmp_path / "host.py").write_text(OPENCL_HOST)
    (tmp_path / "variant.toml").write_text('backend = "opencl"\ndefines.INDEX = "short"')
    result = run_gemm(tmp_path)
    if result.status == "skipped":
        pytest.skip(result.reason)
    assert result.status == ("failed" if reason else "ok") and result.reason.startswith(reason), result.reason


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_a_mach_o_file_is_read_too(tmp_path):
    (tmp_path / "a.c").write_text("\nvoid solve(const float* x, long count) {}")
    subprocess.run(["clang", "--target=arm64-apple-macos11", DEBUG_FLAG, "-c", "a.c"], cwd=tmp_path, check=True)
    (solve,) = library_signatures(tmp_path / "a.o")
    assert ([one.text for one in solve.parameters], solve.place) == (["const float* x", "long count"], "a.c, line 2")
