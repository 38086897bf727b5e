"""Streams and graphs: an operator gives the answer that was checked, or refuses."""

import ctypes
import subprocess

import numpy as np
import pytest
from one_file import write_workload
from stand_in_driver import Card, plug_in
from support import CACHE_DIR, needs_nvcc

import kernel_ladder as kl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
CONFIG = {"cache_dir": CACHE_DIR}
# x is doubled by way of a second array. The first kernel is slow, so whatever does not wait for it is wrong.
KERNELS = """
__global__ void add(const float* x, float* y, int count, long long cycles) {
    const float value = threadIdx.x < count ? x[threadIdx.x] : 0;
    for (long long start = clock64(); clock64() - start < cycles;) continue;
    if (threadIdx.x < count) y[threadIdx.x] += value;
}
#define ADD(from, to, cycles, stream) add<<<1, 1024, 0, stream>>>(from, to, count, cycles)
void solve(const float* x, float* output, int count) {
    static float* spare = [] { float* made; cudaMalloc(&made, 4096); return made; }();
"""
SOLVES = {
    "static_memory": """
    cudaMemset(spare, 0, 4096);
    cudaMemcpyAsync(output, x, 4 * count, cudaMemcpyDeviceToDevice);
    ADD(x, spare, 2000000, 0);
    ADD(spare, output, 0, 0);
}""",
    "blocking_stream": """
    static cudaStream_t side = [] { cudaStream_t made; cudaStreamCreate(&made); return made; }();
    cudaMemsetAsync(output, 0, 4 * count);
    ADD(x, output, 2000000, 0);
    ADD(x, output, 2000000, side);
}""",
    "loose_stream": """
    static cudaStream_t side;
    if (!side) cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaMemsetAsync(output, 0, 4 * count, side);
    for (int i = 0; i < 2; ++i) ADD(x, output, 2000000, side);
}""",
}
STAGED = """
%s
__global__ void stage(const float* x, float* scratch) { %s[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void finish(const float* scratch, float* y) {
    for (long long start = clock64(); clock64() - start < 2000000;) continue;
    y[threadIdx.x] = ((const volatile float*)%s)[threadIdx.x];
}"""
HOST = """
from kernel_ladder.variant import Variant

class Host(Variant):
    def setup(self):
        self.x, self.y, self.between = self.input("x"), self.output(), self.scratch("between", (self.shape.count,))

    def compute(self):
        self.device.kernel("stage")(1, self.x.size, self.x, self.between)
        self.device.kernel("finish")(1, self.x.size, self.between, self.y)
"""


def double(folder, kind):
    workload = write_workload(folder / "double")
    if kind in SOLVES:
        (variant := folder / f"{kind}.cu").write_text(KERNELS + SOLVES[kind])
    else:
        (variant := folder / kind).mkdir()
        words = ("", "scratch", "scratch") if kind == "scratch" else ("__device__ float own[1024];", "own", "own")
        for name, text in {"variant.toml": 'backend = "cuda"', "kernel.cu": STAGED % words, "host.py": HOST}.items():
            (variant / name).write_text(text)
    return kl.operator(workload, variant, config=CONFIG)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [*SOLVES, "scratch", "device_variable"])
def test_calls_on_several_streams_follow_their_inputs_and_share_nothing(tmp_path, kind):
    operator, given = double(tmp_path, kind), torch.rand(12, 320, device="cuda")
    streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    operator(given[0]).clone()
    torch.cuda._sleep(1)  # A kernel's first launch may wait for all others.
    torch.cuda.synchronize()
    results = []
    for number, values in enumerate(given):
        with torch.cuda.stream(streams[number % 3]):
            torch.cuda._sleep(300_000)
            results.append(operator(values.clone()).clone())
    torch.cuda.synchronize()
    assert torch.equal(torch.stack(results), 2 * given)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize("kind", [*SOLVES, "device_variable"])
def test_a_graph_has_all_of_a_calls_work_or_is_refused(tmp_path, kind):
    operator, x, graph = double(tmp_path, kind), torch.zeros(320, device="cuda"), torch.cuda.CUDAGraph()
    operator(x)
    if kind.endswith("stream"):
        with pytest.raises(kl.Unsupported, match="makes streams of its own"), torch.cuda.graph(graph):
            operator(x)
        return
    with torch.cuda.graph(graph):
        output = operator(x)
    x.uniform_()
    graph.replay()
    assert torch.equal(output, 2 * x) and torch.equal(operator(x), 2 * x)


@pytest.mark.gpu
def test_causal_attention_runs_on_two_streams_at_once():
    """Its blocks draw their jobs from a counter."""
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs a Hopper GPU")
    attention = kl.operator("attention", "hopper", causal=True, config=CONFIG)
    q, k, v = torch.randn(3, 4, 16, 1024, 64, device="cuda").bfloat16()
    want, streams, results = attention(q, k, v), [torch.cuda.Stream() for _ in range(2)], []
    torch.cuda.synchronize()
    for stream in streams * 20:
        with torch.cuda.stream(stream):
            results.append(attention(q, k, v))
    torch.cuda.synchronize()
    assert all(torch.equal(got, want) for got in results)


@pytest.fixture
def gpu(monkeypatch):
    """An operator's view of a GPU that runs nothing."""
    driver = plug_in(monkeypatch, Card("H100", (9, 0), shared_bytes=227 << 10))
    driver.cuDevicePrimaryCtxRetain = driver.cuCtxGetCurrent = lambda *_: 1
    driver.cuFuncGetAttribute = lambda *_: 1024
    from kernel_ladder.operators.cuda import Gpu
    from kernel_ladder.operators.plans import operator_config

    return Gpu(operator_config(CONFIG), 0)


def recorder_for(gpu, folder, kind):
    from kernel_ladder.api import resolve

    double(folder, kind)
    variant = folder / (f"{kind}.cu" if kind in SOLVES else kind)
    return gpu.recorder(resolve(folder / "double", variant, None, None, CONFIG)[1])


@needs_nvcc
@pytest.mark.parametrize("kind", ["static_memory", "loose_stream"])
def test_a_solve_is_compiled_for_the_legacy_stream_and_its_own_streams_are_seen(gpu, tmp_path, kind):
    solve = recorder_for(gpu, tmp_path, kind).kernel("solve")
    assert solve._makes_streams == (kind == "loose_stream")
    listing = subprocess.run(
        ["objdump", "-d", "--disassemble=_Z5solvePKfPfi", solve._library._name], capture_output=True
    )
    assert b"<__wrap___cudaPushCallConfiguration" in listing.stdout and b"_ptsz" not in listing.stdout


@needs_nvcc
@pytest.mark.parametrize("kind", ["scratch", "device_variable"])
def test_a_launch_gets_each_calls_addresses_and_variables_are_seen(gpu, tmp_path, monkeypatch, kind):
    from kernel_ladder.operators.cuda import LEGACY_STREAM, bindings
    from kernel_ladder.operators.replay import Replay, run_steps

    def launch(config, function, arguments, extra):
        pointers = (ctypes.POINTER(ctypes.c_uint64) * 2).from_address(arguments)
        seen.append((config.numAttrs, pointers[0][0], pointers[1][0]))
        return (0,)

    monkeypatch.setattr(bindings, "cuLaunchKernelEx", launch)
    recorder, seen = recorder_for(gpu, tmp_path, kind), []
    x, between = (recorder.allocate(role, role, (8,), "float32") for role in ("input", "scratch"))
    stage = recorder.kernel("stage").bind(1, 4, x.at(4), between, dependent=True)
    replay = Replay(recorder, [x], (), ([], [], recorder.record(stage, stage)))
    for addresses in ([1000, 2000], [3000, 4000]):
        run_steps(replay.each, addresses, LEGACY_STREAM)
    # Only the second launch of a call may overtake the one before it.
    assert seen == [(0, 1016, 2000), (1, 1016, 2000), (0, 3016, 4000), (1, 3016, 4000)]
    assert gpu.has_variables == (kind == "device_variable")


@needs_nvcc
def test_a_tensor_map_is_encoded_for_a_calls_address_with_the_harnesss_defaults(gpu, tmp_path, monkeypatch):
    from kernel_ladder.operators.cuda import _map_at

    monkeypatch.setattr("kernel_ladder.backends.cuda.gpu.encode_tensor_map", lambda one, *rest: (one.address, *rest))
    recorder = recorder_for(gpu, tmp_path, "scratch")
    placeholder = recorder.tensor_map(recorder.allocate("x", "input", (4, 64), "float16"), (2, 8), 32, start=8)
    map_at = _map_at(np.frombuffer(bytearray(placeholder), np.uint8), *recorder.maps[0])
    assert map_at(4096) == (4096, (2, 8), 32, None, None, 8, 128)
