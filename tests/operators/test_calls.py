import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from one_file import write_workload
from support import CACHE_DIR, REPOSITORY

import kernel_ladder as kl

CONFIG = {"cache_dir": CACHE_DIR}
SOFTMAX = REPOSITORY / "examples" / "softmax"


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(scope="module")
def normalize(torch):
    from kernel_ladder.operators import normalize

    return normalize


def assert_normalized(output, pixels):
    assert (output.shape, str(output.dtype), output.device) == (pixels.shape, "torch.float32", pixels.device)
    assert ((output - (pixels.double() * 2 / 255 - 1).clamp(-1, 1)).abs() <= 2**-22).all()


def test_a_compiled_model_calls_past_the_dispatcher_on_any_size(torch):
    gemm = kl.operator("gemm", "cpu", config=CONFIG)
    compiled = torch.compile(lambda a, b: gemm(gemm(a, b), b), fullgraph=True, dynamic=True)
    compiled(torch.rand(2, 4, 3), torch.rand(3, 3))
    for rows in (5, 7):
        a, b = torch.rand(2, rows, 3), torch.rand(3, 3)
        with torch.profiler.profile() as profile, torch._dynamo.config.patch(error_on_recompile=True):
            torch.testing.assert_close(compiled(a, b), a @ b @ b)
        assert not [event.name for event in profile.events() if event.name.startswith("kernel_ladder::")]


def test_a_compiled_model_may_place_a_tensor_anywhere(torch):
    gemm = kl.operator("gemm", "cpu", config=CONFIG)
    compiled = torch.compile(lambda a, b: gemm(a, b[1:].clone()), fullgraph=True)  # The compiler drops the clone.
    a, b = torch.rand(1, 2, 3), torch.rand(4, 5)
    torch.testing.assert_close(compiled(a, b), a @ b[1:])


def test_the_compiler_does_not_look_inside_a_call_that_it_left_to_python(torch):
    gemm, graphs = kl.operator("gemm", "cpu", config=CONFIG), []
    uncompiled = torch.compiler.disable(lambda a, b: gemm(a, b), recursive=False)
    compiled = torch.compile(lambda a, b: uncompiled(a, b), backend=lambda graph, _: graphs.append(graph) or graph)
    a, b = torch.rand(1, 11, 3), torch.rand(3, 13)
    torch.testing.assert_close(compiled(a, b), a @ b)
    assert not graphs


def test_each_refusal_names_its_cause(torch, normalize):
    with pytest.raises(TypeError, match=r"uint8 or float32 pixels, not torch\.int64"):
        normalize(torch.zeros(4, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"call \.contiguous"):
        normalize(torch.zeros(4, 6).t())
    with pytest.raises(ValueError, match="CUDA tensor, but this one is on cpu"):
        normalize(torch.zeros(4))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_any_shape_and_offset(torch, normalize, dtype):
    low, high = (0, 256) if dtype == "uint8" else (-50, 305)
    pixels = torch.empty(5000, device="cuda").uniform_(low, high).to(getattr(torch, dtype))
    for view in (pixels, pixels[1:], pixels[4:1031], pixels[:0], pixels[7], pixels[:4704].view(6, 28, 28)):
        assert_normalized(torch.ops.kernel_ladder.normalize(view), view)


@pytest.mark.gpu
def test_allocates_only_its_result(torch, normalize):
    pixels = torch.zeros((1 << 16) + 1, dtype=torch.uint8, device="cuda")[1:]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    normalize(pixels)
    assert torch.cuda.max_memory_allocated() - before == 4 << 16


@pytest.mark.gpu
def test_runs_on_the_current_stream(torch, normalize):
    """A graph records only what is launched on the stream that it captures."""
    pixels = torch.zeros(1000, device="cuda")
    normalize(pixels)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = normalize(pixels)
    pixels.uniform_(0, 255)
    graph.replay()
    assert_normalized(output, pixels)


@pytest.mark.gpu
def test_runs_in_a_thread_that_has_not_used_cuda(torch, normalize):
    pixels = torch.arange(256.0, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        assert_normalized(pool.submit(normalize, pixels).result(), pixels)


@pytest.mark.gpu
def test_compiles_into_one_graph(torch, normalize):
    compiled = torch.compile(lambda pixels: normalize(pixels + 1), fullgraph=True, dynamic=True)
    for rows in (5, 9):
        pixels = torch.randint(255, (rows, 31), dtype=torch.uint8, device="cuda")
        assert_normalized(compiled(pixels), pixels + 1)
    torch.library.opcheck(normalize, (pixels,))


@pytest.mark.gpu
def test_the_example_learns(torch, tmp_path):
    script = REPOSITORY / "examples" / "train_with_operator.py"
    printed = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    accuracies = [float(number) for number in re.findall(r"([\d.]+)%", printed)]
    assert len(accuracies) == 3
    assert accuracies[0] < accuracies[2] > 85


def hopper(torch, workload, **fields):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs a Hopper GPU")
    return kl.operator(workload, "hopper", config=CONFIG, **fields)


def uniform(torch, dtype, *shapes):
    return [torch.rand(shape, device="cuda").mul(2).sub(1).to(dtype) for shape in shapes]


def assert_close(got, want, share):
    assert got.shape == want.shape and (got.double() - want).abs().max() <= share * want.abs().max()


def test_an_operator_refuses_what_it_cannot_take(torch):
    gemm = kl.operator("gemm", "naive", config=CONFIG)
    assert gemm is kl.operator("gemm", "naive", config=CONFIG)
    a, b = torch.zeros(2, 3, 4), torch.zeros(4, 5)
    with pytest.raises(ValueError, match=r"must be a \(batch, m, k\) and b \(k, n\), not \(2, 3, 4\) and \(5, 4\)"):
        gemm(a, b.t())
    with pytest.raises(ValueError, match=r"as a, gemm's naive takes a dense, contiguous .*\.contiguous"):
        gemm(a.transpose(0, 1), b)
    with pytest.raises(ValueError, match="takes a CUDA tensor, but this one is on cpu"):
        gemm(a=a, b=b)
    with pytest.raises(kl.InputError, match="only a CUDA or C variant can be an operator"):
        kl.operator("gemm", "numpy")


@pytest.mark.parametrize("variant", ["cpu", "cpu_simd"])
def test_a_c_variant_runs_on_any_shape_and_in_any_thread(torch, variant):
    gemm, threads = kl.operator("gemm", variant, config={**CONFIG, "cpu_threads": 3}), torch.get_num_threads()
    operands = [(torch.rand(batch, m, k), torch.rand(k, n)) for batch, m, n, k in [(2, 67, 35, 21), (1, 1, 300, 7)] * 8]
    with ThreadPoolExecutor(4) as pool:
        for (a, b), product in zip(operands, pool.map(lambda pair: gemm(*pair), operands), strict=True):
            assert_close(product, a.double() @ b.double(), 1e-5)
    assert_close(gemm(b=b, a=a), a.double() @ b.double(), 1e-5)
    assert torch.get_num_threads() == threads
    with pytest.raises(ValueError, match="needs b to start at a multiple of 64 bytes"):
        gemm(a, b.new_zeros(b.numel() + 1)[1:].view_as(b))
    with pytest.raises(ValueError, match="contiguous"):  # though its shape has been seen
        gemm(a, b.T.contiguous().T)
    assert_close(gemm(a, torch._neg_view(b)), -a.double() @ b.double(), 1e-5)


def test_a_derived_dimension_of_an_input_is_checked(torch):
    linear = kl.operator("linear", "cpu", config=CONFIG)
    x, scales = torch.zeros(1, 256).bfloat16(), torch.zeros(4, 2).bfloat16()
    with pytest.raises(ValueError, match=r"weights must have the shape \(4, 128\), not \(4, 64\)"):
        linear(x, torch.zeros(4, 64).byte(), scales, scales.byte())


@pytest.mark.gpu
def test_gemm_runs_on_any_shape_and_address(torch):
    gemm = hopper(torch, "gemm")
    kept = []  # so that each call has other addresses
    for shapes in [((2, 128, 256), (256, 256))] * 3 + [((1, 67, 21), (21, 35))] * 2:
        a, b = uniform(torch, torch.float16, *shapes)
        kept.append((a, b, gemm(a, b)))
    for a, b, product in kept:
        assert_close(product, a.double() @ b.double(), 2e-3)
    with pytest.raises(TypeError, match=r"takes a as torch\.float16, not torch\.float32"):
        gemm(a.float(), b)
    with pytest.raises(ValueError, match="needs b to start at a multiple of 32 bytes"):
        gemm(a, b.new_zeros(b.numel() + 1)[1:].view_as(b))
    with pytest.raises(RuntimeError, match="has no gradient"):
        gemm(a, b.requires_grad_())


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["naive", "one_read"])
def test_a_solve_runs_on_the_current_stream_in_a_graph_and_in_a_new_thread(torch, variant):
    softmax = kl.operator(SOFTMAX, variant, config=CONFIG)
    (x,) = uniform(torch, torch.float32, (33, 771))
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(softmax, x).result(), x.double().softmax(-1), 1e-5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = softmax(x + 1) * 2
    x.uniform_(-5, 5)
    graph.replay()
    assert_close(output, 2 * x.double().softmax(-1), 1e-5)


@pytest.mark.gpu
def test_a_host_sides_scratch_structs_and_copies_follow_the_tensors(torch, tmp_path):
    folder = write_workload(tmp_path / "double").with_name("mine")
    folder.mkdir()
    (folder / "variant.toml").write_text('backend = "cuda"')
    (folder / "kernel.cu").write_text(
        "struct Sum { long count; const float* x; float* total; };\n"
        "__global__ void add(Sum sum) { if (blockIdx.x < sum.count) sum.total[blockIdx.x] += sum.x[blockIdx.x]; }"
    )
    (folder / "host.py").write_text(
        "import struct\nfrom kernel_ladder.variant import Variant\n"
        "class Host(Variant):\n"
        "    def setup(self):\n"
        "        x, self.total = self.input('x'), self.prepared('total', (self.shape.count,))\n"
        "        argument = struct.pack('qQQ', x.size, x.address, self.total.address)\n"
        "        self.add = self.device.graph(self.device.kernel('add').bind(x.size, 1, argument))\n"
        "        self.out = self.output()\n"
        "    def compute(self):\n"
        "        self.add(), self.add(), self.out.copy_from(self.total)\n"
    )
    double = kl.operator(folder.parent, "mine", config=CONFIG)
    for x in uniform(torch, torch.float32, 100, 100, 7):
        assert torch.equal(double(x), 2 * x)


@pytest.mark.gpu
def test_gemm_and_attention_run_in_a_compiled_model_and_in_a_graph(torch):
    gemm, attention = hopper(torch, "gemm"), hopper(torch, "attention", causal=True)

    def model(x, weights, gemm=gemm, attention=attention, dtype=torch.bfloat16):
        q = gemm(x, weights).to(dtype).unsqueeze(0)
        return attention(q, q * 0.5, q + 1)

    def causal(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for length in (256, 200):
        x, weights = uniform(torch, torch.float16, (3, length, 32), (32, 64))
        want = model(x.double(), weights.double(), torch.matmul, causal, torch.float64)
        assert_close(compiled(x, weights), want, 3e-2)
    graph, given = torch.cuda.CUDAGraph(), torch.zeros_like(x)
    with torch.cuda.graph(graph):
        output = model(given, weights)
    given.copy_(x)
    graph.replay()
    assert_close(output, want, 3e-2)
