"""One plain workload for each file in kernels/: inputs and a reference, with no hint for the checker."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import scipy.spatial
import scipy.special
import torch

import kernel_ladder as kl


def normal(rng, *shape, dtype="float32"):
    return rng.normal(size=shape).astype(dtype)


@dataclass(frozen=True)
class Vector(kl.Workload):
    n: int = 65536

    def inputs(self, rng):
        return {"x": normal(rng, self.n)}


@dataclass(frozen=True)
class Rows(kl.Workload):
    rows: int = 256
    columns: int = 1024

    def inputs(self, rng):
        return {"x": normal(rng, self.rows, self.columns)}


class Softplus(Vector):
    def reference(self, x):
        return np.logaddexp(0, x)


class Gelu(Vector):
    def reference(self, x):
        return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


class Silu(Vector):
    def reference(self, x):
        return x * scipy.special.expit(x)


class Sigmoid(Vector):
    def reference(self, x):
        return scipy.special.expit(x)


class Round(Vector):
    def reference(self, x):
        return np.round(x)


class Sort(Vector):
    def reference(self, x):
        return np.sort(x)


class Histogram(Vector):
    def reference(self, x):
        return np.histogram(x, bins=32, range=(-2, 2))[0].astype("int32")


class Sum(Vector):
    def reference(self, x):
        return x.sum(keepdims=True)


class Bucketize(Vector):
    def inputs(self, rng):
        return {"x": normal(rng, self.n), "edges": np.linspace(-4, 4, 33, dtype="float32")}

    def reference(self, x, edges):
        return np.searchsorted(edges, x, side="right")


class Axpy(Vector):
    def inputs(self, rng):
        return {"a": 2.5, "x": normal(rng, self.n), "y": normal(rng, self.n)}

    def reference(self, a, x, y):
        return a * x + y


class Logaddexp(Vector):
    def inputs(self, rng):
        return {"a": normal(rng, self.n), "b": normal(rng, self.n)}

    def reference(self, a, b):
        return np.logaddexp(a, b)


class Relu6Backward(Vector):
    def inputs(self, rng):
        return {"x": 3 * normal(rng, self.n), "grad": normal(rng, self.n)}

    def reference(self, x, grad):
        return grad * ((x > 0) & (x < 6))


class FloorDivide(Vector):
    def inputs(self, rng):
        return {"a": rng.integers(-1000, 1000, self.n, "int32"), "b": rng.integers(1, 50, self.n, "int32")}

    def reference(self, a, b):
        return a // b


class Adam(Vector):
    def inputs(self, rng):
        p, g, m, root = (normal(rng, self.n) for _ in range(4))
        return {"p": p, "g": g, "m": 0.1 * m, "v": 0.01 * root**2}

    def reference(self, p, g, m, v):  # step 10
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return {"p": p - 1e-3 * (m / (1 - 0.9**10)) / (np.sqrt(v / (1 - 0.999**10)) + 1e-8), "m": m, "v": v}


class Logsumexp(Rows):
    def reference(self, x):
        return scipy.special.logsumexp(x, axis=1)


class LayerNorm(Rows):
    def reference(self, x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


class RowMax(Rows):
    def reference(self, x):
        return x.max(1)


class Cumsum(Rows):
    def reference(self, x):
        return x.cumsum(1)


class MaxPool(Rows):
    def reference(self, x):  # 3 by 3, with a stride of 2 and a padding of 1
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, constant_values=-np.inf), (3, 3))
        return windows[::2, ::2].max((2, 3))


class Upsample(Rows):
    def reference(self, x):  # linear, to twice the width, with aligned corners
        places = np.linspace(0, self.columns - 1, 2 * self.columns)
        return np.stack([np.interp(places, np.arange(self.columns), row) for row in x])


class Quantize(Rows):
    def reference(self, x):
        scale = np.maximum(np.abs(x).max(1) / 448, 1e-12)
        return {"quantized": (x / scale[:, None]).astype(ml_dtypes.float8_e4m3fn), "scale": scale}


class RmsNorm(Rows):
    def inputs(self, rng):
        return {"x": normal(rng, self.rows, self.columns, dtype="float16")}

    def reference(self, x):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)


class Mean(Rows):
    def inputs(self, rng):
        return {"x": normal(rng, self.rows, self.columns, dtype=ml_dtypes.bfloat16)}

    def reference(self, x):
        return x.mean(1)


class Softmax(Mean):
    def reference(self, x):
        return scipy.special.softmax(x, axis=1)


class CrossEntropy(Rows):
    def inputs(self, rng):
        return {"x": normal(rng, self.rows, self.columns), "labels": rng.integers(0, self.columns, self.rows)}

    def reference(self, x, labels):
        return -scipy.special.log_softmax(x, axis=1)[np.arange(self.rows), labels]


class CosineSimilarity(Rows):
    def inputs(self, rng):
        return {"a": normal(rng, self.rows, self.columns), "b": normal(rng, self.rows, self.columns)}

    def reference(self, a, b):
        a, b = (x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30) for x in (a, b))
        return (a * b).sum(1)


class Gemv(Rows):
    def inputs(self, rng):
        return {"a": normal(rng, self.rows, self.columns), "x": normal(rng, self.columns)}

    def reference(self, a, x):
        return a @ x


class Dequantize(Rows):
    def inputs(self, rng):
        return {"q": rng.integers(-127, 128, (self.rows, self.columns), "int8"), "scale": normal(rng, self.columns)}

    def reference(self, q, scale):
        return q * scale


class TernaryGemv(Rows):
    def inputs(self, rng):
        return {
            "w": rng.integers(0, 3, (self.rows, self.columns), "int8"),
            "x": rng.integers(-128, 128, self.columns, "int8"),
        }

    def reference(self, w, x):
        return w.astype("int32") @ x.astype("int32")


class Int8Gemv(TernaryGemv):
    def inputs(self, rng):
        return super().inputs(rng) | {"w": rng.integers(-128, 128, (self.rows, self.columns), "int8")}


@dataclass(frozen=True)
class ScatterAdd(kl.Workload):
    n: int = 4096
    slots: int = 50000

    def inputs(self, rng):
        return {"x": normal(rng, self.n), "index": rng.integers(0, self.slots, self.n)}

    def reference(self, x, index):
        return np.bincount(index, x, self.slots)


@dataclass(frozen=True)
class Distances(kl.Workload):
    m: int = 256
    n: int = 256
    features: int = 64

    def inputs(self, rng):
        return {"a": normal(rng, self.m, self.features), "b": normal(rng, self.n, self.features)}

    def reference(self, a, b):
        return scipy.spatial.distance.cdist(a, b)


@dataclass(frozen=True)
class Matmul(kl.Workload):
    m: int = 128
    n: int = 128
    k: int = 256

    def inputs(self, rng):
        return {"a": normal(rng, self.m, self.k), "b": normal(rng, self.k, self.n)}

    def reference(self, a, b):
        return a @ b


@dataclass(frozen=True)
class CausalAttention(kl.Workload):
    length: int = 256
    dimension: int = 64

    reference_backend = "torch"

    def inputs(self, rng):
        return {name: normal(rng, self.length, self.dimension) for name in "qkv"}

    def reference(self, q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


@dataclass(frozen=True)
class DecodeAttention(kl.Workload):
    length: int = 2048
    dimension: int = 64

    def inputs(self, rng):
        return {"q": normal(rng, self.dimension)} | {name: normal(rng, self.length, self.dimension) for name in "kv"}

    def reference(self, q, k, v):
        return scipy.special.softmax(k @ q / self.dimension**0.5) @ v
