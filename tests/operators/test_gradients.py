"""Each way to differentiate an operator is right or raises."""

import importlib.util
from dataclasses import dataclass

import pytest
from support import CACHE_DIR, REPOSITORY

import kernel_ladder as kl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
CONFIG = {"cache_dir": CACHE_DIR}
RUNGS = [
    ("cpu", "cpu", torch.float32),
    pytest.param("tensor_core", "cuda", torch.float16, marks=pytest.mark.gpu),
    pytest.param("hopper", "cuda", torch.bfloat16, marks=pytest.mark.gpu),
]


@dataclass(frozen=True)
class Powers(kl.Workload):
    n: int = 50
    factor: float = 1.0

    def inputs(self, rng):
        return {"x": rng.random(self.n), "shift": rng.random(self.n)}

    def reference(self, x, shift):
        return {"square": self.factor * x**2 + shift, "cube": x**3, "sum": x.sum()}


@dataclass(frozen=True)
class PowersBackward(Powers):
    def inputs(self, rng):
        return {name: rng.random(self.n) for name in ("x", "grad_square", "grad_cube")}

    def reference(self, x, grad_square, grad_cube):
        return {"grad_x": 2 * self.factor * x * grad_square + 3 * x**2 * grad_cube}


FORWARD = """
void solve(const double* x, const double* shift, double* square, double* cube, double* sum, int n, double factor) {
    *sum = 0;
    for (int i = 0; i < n; ++i) square[i] = factor * x[i] * x[i] + shift[i], cube[i] = x[i] * x[i] * x[i], *sum += x[i];
}"""
BACKWARD = """
void solve(const double* x, const double* grad_square, const double* grad_cube, double* grad_x, int n, double factor) {
    for (int i = 0; i < n; ++i) grad_x[i] = 2 * factor * x[i] * grad_square[i] + 3 * x[i] * x[i] * grad_cube[i];
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("powers")
    (folder / "forward.c").write_text(FORWARD)
    (folder / "backward.c").write_text(BACKWARD)
    return folder


@pytest.fixture(scope="module")
def powers(folder):
    return kl.operator(
        Powers, folder / "forward.c", backward=(PowersBackward, folder / "backward.c"), factor=5, config=CONFIG
    )


def plain_powers(x, shift):
    return 5 * x**2 + shift, x**3, x.sum()


def loss(function):
    """The gradient of `square` arrives expanded, and that of `cube` as a slice that starts at an odd element."""

    def of(x):
        square, cube, _ = function(x, torch.ones(x.shape, dtype=x.dtype))
        return square.sum() + torch.cat([x[:1], cube]).sin().sum()

    return of


def by_backward(function, x):
    return torch.autograd.grad(function(x.requires_grad_()), x)[0]


def by_dual(function, x):
    with torch.autograd.forward_ad.dual_level():
        return function(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)))


def by_backward_twice(function, x):
    (first,) = torch.autograd.grad(function(x.requires_grad_()), x, create_graph=True)
    return torch.autograd.grad((first + x).sum(), x)


def compiled(function):
    torch._dynamo.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


REVERSE = {
    "backward": by_backward,
    "grad": lambda function, x: torch.func.grad(function)(x),
    "vjp": lambda function, x: torch.func.vjp(function, x)[1](x.new_ones(()))[0],
    "jacrev": lambda function, x: torch.func.jacrev(function)(x),
    "vmap of grad": lambda function, x: torch.vmap(torch.func.grad(function))(torch.stack([x, 2 * x])),
    "grad of vmap": lambda function, x: by_backward(lambda x: torch.vmap(function)(torch.stack([x, 2 * x])).sum(), x),
    "checkpoint": lambda f, x: by_backward(lambda x: torch.utils.checkpoint.checkpoint(f, x, use_reentrant=False), x),
    "compiled": lambda function, x: by_backward(compiled(function), x),
    "compiled grad": lambda function, x: compiled(torch.func.grad(function))(x),
    "past an inner grad": lambda f, x: torch.func.grad(lambda x: torch.func.grad(lambda y: y * f(x))(x[0]))(x),
}
FORWARD_MODE = {
    "jvp": lambda function, x: torch.func.jvp(function, (x,), (x,)),
    "jacfwd": lambda function, x: torch.func.jacfwd(function)(x),
    "dual": by_dual,
    "dual under no_grad": torch.no_grad()(by_dual),
    "linearize": lambda function, x: torch.func.linearize(function, x),
    "compiled jvp": lambda function, x: compiled(lambda x: torch.func.jvp(function, (x,), (x,)))(x),
    "hessian": lambda function, x: torch.func.hessian(function)(x),
}
SECOND_ORDER = {
    "backward twice": by_backward_twice,
    "grad of grad": lambda function, x: torch.func.grad(lambda x: torch.func.grad(function)(x).sum())(x),
    "backward of grad": lambda function, x: by_backward(lambda x: torch.func.grad(function)(x).sum(), x),
}


@pytest.mark.parametrize("way", REVERSE)
def test_reverse_mode_is_right(powers, way):
    x = torch.rand(16, dtype=torch.float64)
    torch.testing.assert_close(REVERSE[way](loss(powers), x.clone()), REVERSE[way](loss(plain_powers), x.clone()))


@pytest.mark.parametrize("way", FORWARD_MODE | SECOND_ORDER)
def test_forward_mode_and_second_derivatives_raise(powers, way):
    with pytest.raises(RuntimeError, match="has no gradient"):
        (FORWARD_MODE | SECOND_ORDER)[way](loss(powers), torch.rand(16, dtype=torch.float64))


@pytest.mark.parametrize("way", REVERSE | FORWARD_MODE)
def test_with_no_backward_every_way_raises(folder, way):
    powers = kl.operator(Powers, folder / "forward.c", config=CONFIG)
    with pytest.raises(RuntimeError, match="has no gradient"):
        (REVERSE | FORWARD_MODE)[way](loss(powers), torch.rand(16, dtype=torch.float64))


def test_a_tensor_that_is_not_differentiated_may_pass_through(folder):
    powers, x = kl.operator(Powers, folder / "forward.c", config=CONFIG), torch.rand(16, dtype=torch.float64)
    torch.testing.assert_close(torch.func.grad(lambda y: (y * powers(x, x)[1]).sum())(x.clone()), x**3)
    torch.testing.assert_close(torch.func.jvp(lambda y: y * powers(x, x)[1], (x.clone(),), (x,))[1], x**4)


def test_what_the_backward_leaves_out_is_refused_or_zero(powers):
    x, shift = torch.rand(7, dtype=torch.float64, requires_grad=True), torch.rand(7, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: powers(x, shift)[1], x)
    with pytest.raises(RuntimeError, match="takes no grad_sum"):
        powers(x, shift)[2].backward()
    with pytest.raises(RuntimeError, match="gives no grad_shift"):
        powers(x, x)


def test_the_compilers_own_code_calls_both_passes(powers):
    compiled = torch.compile(lambda x, shift: powers(x, shift)[:2], fullgraph=True, dynamic=True)
    for count in (5, 9):
        x, shift, first, second = (torch.rand(count, dtype=torch.float64) for _ in range(4))
        (got,) = torch.autograd.grad(compiled(x.requires_grad_(), shift), x, (first, second))
        torch.testing.assert_close(got, 10 * x * first + 3 * x**2 * second)


def test_a_backward_that_does_not_fit_is_refused(folder):
    with pytest.raises(kl.InputError, match="takes 'grad_square', which is none of x, output, grad_output"):
        kl.operator(REPOSITORY / "examples" / "softmax", "cpu", backward=(PowersBackward, folder / "backward.c"))
    with pytest.raises(kl.InputError, match="same kind of device"):
        kl.operator("attention", "naive", backward="cpu")


def attention_of(rung, causal):
    if rung == "hopper" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs a Hopper GPU")
    forward = REPOSITORY / "examples" / "attention_with_lse.c" if rung == "cpu" else rung
    return kl.operator("attention", forward, backward=rung, causal=causal, config=CONFIG)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("rung", "device", "dtype"), RUNGS)
def test_attentions_gradients_are_sdpas(rung, device, dtype, causal):
    attention = attention_of(rung, causal)
    for batch, heads, kv_heads, length in [(2, 3, 3, 130), (1, 4, 2, 256)]:
        q, k, v, weights = (
            torch.randn(batch, count, length, 64, device=device).to(dtype)
            for count in (heads, kv_heads, kv_heads, heads)
        )
        ours, exact = ([one.to(kind).requires_grad_() for one in (q, k, v)] for kind in (dtype, torch.float64))
        got = attention(*ours)
        want = torch.nn.functional.scaled_dot_product_attention(*exact, is_causal=causal, enable_gqa=True)
        pairs = zip(
            torch.autograd.grad(got, ours, weights), torch.autograd.grad(want, exact, weights.double()), strict=True
        )
        for one, other in [(got, want), *pairs]:
            assert (one - other).norm() <= max(2 * torch.finfo(dtype).eps, 1e-5) * other.norm()
    torch.library.opcheck(attention, ours, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize(
    "rung", [pytest.param("cpu", marks=pytest.mark.opt_in), pytest.param("hopper", marks=pytest.mark.gpu)]
)
def test_the_examples_compiled_model_learns_as_with_sdpa(rung):
    found = importlib.util.spec_from_file_location("example", REPOSITORY / "examples" / "train_attention.py")
    found.loader.exec_module(example := importlib.util.module_from_spec(found))
    attention = attention_of(rung, causal=True)
    ours, theirs = example.losses(attention, rung, 30), example.losses(example.sdpa, rung, 30, is_compiled=False)
    assert ours == pytest.approx(theirs, abs=0.03)
    assert ours[-1] < 0.1 * ours[0]
