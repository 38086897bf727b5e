"""linear's weights are prepared once, and never stale."""

import gc
import weakref

import pytest
from support import CACHE_DIR

import kernel_ladder as kl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
from kernel_ladder.operators import constants, plans  # noqa: E402

CONFIG = {"cache_dir": CACHE_DIR}
N, K = 200, 640
KERNEL = """
#include "linear/bf16.h"
void unpack(const uint8_t* weights, const bf16* scales, const uint8_t* zeros, float* w, int count) {
    for (int i = 0; i < count; ++i)
        w[i] = ((weights[i / 2] >> i % 2 * 4 & 15) - zeros[i / 128]) * to_float(scales[i / 128]);
}
void multiply(const bf16* x, const float* w, bf16* y, int m, int n, int k) {
    for (int i = 0; i < m * n; ++i) {
        float sum = 0;
        for (int j = 0; j < k; ++j) sum += to_float(x[i / n * k + j]) * w[i % n * k + j];
        y[i] = to_bf16(sum);
    }
}"""
HOST = """
from kernel_ladder.variant import Variant

class Host(Variant):
    def setup(self):
        m, n, k, kernel = self.shape.m, self.shape.n, self.shape.k, self.device.kernel
        if m > 8:
            self.scratch("moves the other buffers", (m,))
        x, *packed = map(self.input, ("x", "weights", "scales", "zeros"))
        w = self.prepared("w", (n, k))
        self.unpack = kernel("unpack").bind(*packed, w, n * k)
        self.compute = kernel("multiply").bind(x, w, self.output(), m, n, k)

    def prepare_constants(self):
        self.unpack()
"""


class Layer(torch.nn.Module):
    def __init__(self, variant, device, **options):
        super().__init__()
        self.linear, self.device = kl.operator("linear", variant, config=CONFIG, **options), device
        self.register_buffer("weights", torch.randint(256, (N, K // 2), dtype=torch.uint8, device=device))
        self.register_buffer("zeros", torch.randint(16, (N, K // 128), dtype=torch.uint8, device=device))
        self.register_buffer("scales", torch.full((N, K // 128), 2**-6, dtype=torch.bfloat16, device=device))

    def forward(self, x):
        return self.linear(x, self.weights, self.scales, self.zeros)

    def rows(self, count=2):
        return torch.randint(-8, 9, (count, K), device=self.device).bfloat16()

    def expected(self, x):
        """Every sum is exact in float32, so only the output is rounded."""
        nibbles = torch.stack([self.weights & 15, self.weights >> 4], dim=-1).view(N, -1, 128)
        matrix = (nibbles.double() - self.zeros[..., None]) * self.scales.detach()[..., None]
        return (x.double() @ matrix.view(N, K).T).bfloat16()

    def check(self, count=2, call=None):
        x = self.rows(count)
        with torch.no_grad():
            assert torch.equal((self if call is None else call)(x), self.expected(x))


def write_variant(folder, kernel=KERNEL):
    files = {"variant.toml": 'backend = "c"', "kernel.c": kernel, "host.py": HOST}
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def rung(request, tmp_path_factory):
    if request.param == "cpu":
        return write_variant(tmp_path_factory.mktemp("unpacked")), "cpu"
    return gpu_rung()


def gpu_rung():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("it needs compute capability 8.0")
    return "hopper" if torch.cuda.get_device_capability() == (9, 0) else "tensor_core", "cuda"


@pytest.fixture
def preparations(monkeypatch):
    """It grows by one for each. Only a preparation has two steps: zeroing, and its kernel."""
    seen, run_steps = [], plans.run_steps
    monkeypatch.setattr(plans, "run_steps", lambda steps, *more: (seen.extend(steps[1:]), run_steps(steps, *more)))
    return seen


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_each_layer_is_prepared_once_for_any_number_of_rows(rung, preparations, mode):
    with mode():
        layers = Layer(*rung), Layer(*rung)
        for count in (1, 40, 2, 1):
            for layer in layers:
                layer.check(count)
    assert len(preparations) == 2


def step_optimizer(layer):
    scales = torch.nn.Parameter(layer.scales)
    scales.grad = -layer.scales.clone()
    torch.optim.SGD([scales], lr=1, fused=True).step()


def replace_at_the_same_address(layer):
    values, layer.weights = layer.weights + 1, None
    layer.weights = values.clone()  # The allocator gives out what was just freed.


def free_and_gather(layer):
    values, storage = layer.weights + 1, layer.weights.untyped_storage()
    storage.resize_(0)
    storage.resize_(values.nbytes)
    layer.weights.data.copy_(values)


def write_and_let_another_operator_look(layer):
    layer.weights.data.add_(1)
    layer.linear(layer.rows(), layer.weights[:8], layer.scales[:8], layer.zeros[:8])


CHANGES = {
    "in place": lambda layer: layer.weights.add_(1),
    "through a view": lambda layer: layer.zeros[7].zero_(),
    "through data": lambda layer: layer.scales.data.mul_(2),
    "new data": lambda layer: setattr(layer.weights, "data", layer.weights + 1),
    "through the storage": lambda layer: layer.weights.untyped_storage().copy_((layer.weights + 1).untyped_storage()),
    "through DLPack": lambda layer: torch.from_dlpack(layer.weights.__dlpack__()).add_(1),
    "load_state_dict": lambda layer: layer.load_state_dict({**layer.state_dict(), "weights": layer.weights + 1}),
    "an optimizer": step_optimizer,
    "in a list": lambda layer: torch._foreach_mul_([layer.scales.data], 2),
    "a new tensor": replace_at_the_same_address,
    "as FSDP does": free_and_gather,
    "seen by another first": write_and_let_another_operator_look,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_prepared_again(rung, change):
    layer = Layer(*rung)
    for _ in range(2):
        layer.check()
        CHANGES[change](layer)
    layer.check()


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "Adagrad"])
@pytest.mark.parametrize("route", ["fused", "foreach"])
def test_the_kernels_for_lists_of_tensors_are_counted_and_work_as_before(kind, route):
    hidden, ends = constants.hidden_writes(), []
    for choice in ({route: True}, {"foreach": False}):
        weights, before = torch.nn.Parameter(torch.arange(4.0)), hidden.count
        optimizer = getattr(torch.optim, kind)([weights], lr=0.1, weight_decay=0.1, **choice)
        for _ in range(2):
            weights.grad = weights.detach() + 1
            optimizer.step()
        assert (hidden.count > before) == (route in choice and choice[route])
        ends.append(weights)
    torch.testing.assert_close(*ends)


def test_a_changed_inference_tensor_is_prepared_again(rung):
    with torch.inference_mode():
        layer = Layer(*rung)
        layer.check()
        layer.weights.add_(1)
        layer.check()


def test_layers_that_lie_in_one_storage_are_told_apart(rung, preparations):
    layers = Layer(*rung), Layer(*rung)
    layers[0].weights, layers[1].weights = torch.stack([layer.weights for layer in layers])
    layers[1].scales, layers[1].zeros = layers[0].scales, layers[0].zeros
    for layer in layers * 2:
        layer.check()
    assert len(preparations) == 2


def test_memory_that_numpy_shares_is_never_trusted(tmp_path):
    layer = Layer(write_variant(tmp_path), "cpu")
    view, owner = layer.weights.numpy(), layer.weights.clone().numpy()  # NumPy's own memory may not be aligned.
    tensors = layer.weights, torch.from_numpy(owner)
    for array, weights in zip((view, owner), tensors, strict=True):
        layer.weights = weights
        layer.check()
        array += 1
        layer.check()


def test_a_build_with_variables_of_its_own_prepares_each_time(tmp_path):
    kernel = KERNEL.replace("void unpack", "static float kept[1 << 17];\nvoid unpack").replace("w[i", "kept[i")
    layers = [Layer(write_variant(tmp_path, kernel), "cpu") for _ in range(2)]
    for layer in layers * 2:
        layer.check()


def test_the_prepared_memory_goes_with_the_weights(rung, monkeypatch):
    kept, add = [], constants.PreparedCache._add
    monkeypatch.setattr(
        constants.PreparedCache, "_add", lambda *given: kept.append(weakref.ref(one := add(*given))) or one
    )
    layer = Layer(*rung)
    layer.check()
    assert kept[0]()
    del layer.weights
    gc.collect()
    assert not kept[0]()


def test_a_compiled_function_prepares_once_on_any_number_of_rows(rung, preparations, monkeypatch):
    def all_tensors(inputs, static):
        return [index for index, one in enumerate(inputs) if isinstance(one, torch.Tensor)]

    if rung[1] == "cpu":  # The compiler takes the address of a GPU's tensors, to check it. Let it here too.
        monkeypatch.setattr("torch._inductor.compile_fx.get_input_idxs_to_check", all_tensors)
    layer = Layer(*rung)
    compiled = torch.compile(lambda *tensors: layer.linear(*tensors), fullgraph=True)

    def call(x):
        torch._dynamo.mark_dynamic(x, 0)
        return compiled(x, layer.weights, layer.scales, layer.zeros)

    for count in (2, 40, 3):
        layer.check(count, call)
    assert len(preparations) == 1
    layer.weights.data.add_(1)
    layer.check(3, call)


@pytest.mark.gpu
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_graph_prepares_on_each_replay_unless_the_constants_are_frozen(preparations, is_frozen):
    layer, graph = Layer(*gpu_rung(), freeze_constants=is_frozen), torch.cuda.CUDAGraph()
    layer.check()
    x = layer.rows()
    with torch.cuda.graph(graph):
        y = layer(x)
    assert len(preparations) == 2 - is_frozen
    x.copy_(layer.rows())
    layer.weights.add_(1 - is_frozen)
    graph.replay()
    assert torch.equal(y, layer.expected(x))


@pytest.mark.gpu
@pytest.mark.parametrize("is_frozen", [False, True])
def test_runs_in_the_compilers_own_graphs(is_frozen):
    layer = Layer(*gpu_rung(), freeze_constants=is_frozen)
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        layer.check(call=compiled)
        layer.weights.data.add_(1 - is_frozen)


@pytest.mark.gpu
def test_another_stream_waits_for_the_preparation(preparations):
    layer, slow, fast = Layer(*gpu_rung()), torch.cuda.Stream(), torch.cuda.Stream()
    Layer(*gpu_rung()).check()
    x = layer.rows()
    torch.cuda.synchronize()
    with torch.cuda.stream(slow):
        torch.cuda._sleep(50_000_000)
        layer(x)
    with torch.cuda.stream(fast):
        y = layer(x)
    torch.cuda.synchronize()
    assert torch.equal(y, layer.expected(x)) and len(preparations) == 2


@pytest.mark.gpu
def test_a_weight_that_a_graph_writes_is_prepared_again():
    layer, graph = Layer(*gpu_rung()), torch.cuda.CUDAGraph()
    layer.weights.add_(1)
    with torch.cuda.graph(graph):
        layer.weights.add_(1)
    for _ in range(3):
        layer.check()
        graph.replay()
