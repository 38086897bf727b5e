"""The forward pass of attention: softmax(q·kᵀ / √dimension)·v for every head."""

import math
from dataclasses import dataclass
from typing import ClassVar

import ml_dtypes
import numpy as np

import kernel_ladder as kl

from .problem import Index, Problem, for_each_head, points

STEEP_LOGIT = 128  # exp() overflows float32 at 89
MOST_SCORES = 1 << 30  # that a reference should compute; past that, queries repeat
SCORES_AT_ONCE = 1 << 20  # for each of the reference's threads
LENGTHS = [256, 1024, 4096, 16384, 65536]
WIDEST_EXPONENT = 40  # Far outside fp16's range, while every product and sum stays well inside fp32's.
LEAST_FP16 = 2.0**-14  # Below this, fp16 keeps fewer bits.


@dataclass(frozen=True)
class Attention(Problem):
    return_lse: bool = False  # Also give each row's log-sum-exp, which the backward pass needs.

    cases: ClassVar = points("gpt2", "long", "long_causal", "ragged", "decode")
    sweeps: ClassVar = {"length": {"batch": 1, "heads": 12, "queries": LENGTHS, "keys": LENGTHS, "dimension": 64}}
    sweep_variants: ClassVar = ("naive", "shared_memory", "tensor_core", "hopper", "torch_cudnn")
    shapes: ClassVar = points(
        *("prefill_128", "prefill_2k", "prefill_16k", "encoder_197", "encoder_512", "cross_77"),
        *("decode_2k", "decode_4k", "decode_8k", "decode_32k"),
    )
    shape_variants: ClassVar = (
        *("tensor_core", "hopper", "hopper_fp16", "hopper_fp32"),
        *("torch", "torch_matmul", "torch_flash", "torch_flash_fp16", "torch_cudnn", "torch_cudnn_fp16"),
    )

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        normal, uniform = self._held(rng.standard_normal(4096)), self._held(rng.uniform(-1, 1, 4096))
        q, k, v = (
            values[rng.integers(len(values), size=shape, dtype=np.uint16)]
            for values, shape in ((2 * normal, self.q_shape), (normal, self.k_shape), (uniform, self.k_shape))
        )
        # Column 0 of k is a ramp. It takes an eighth of the queries' logits from -STEEP_LOGIT up to STEEP_LOGIT along
        # the keys, so that the maximum keeps moving and the last keys seen count most, and another eighth's down.
        # Both factors are exact in every class, since a rounding of such a logit would hide any fault.
        k[..., 0] = _exact(np.linspace(8, -8, self.keys)[::-1])
        slopes, order = q.reshape(-1, self.dimension)[:, 0], rng.permutation(q.size // self.dimension)
        slopes[order[::8]] = steep = round(STEEP_LOGIT / 8 * math.sqrt(self.dimension))
        slopes[order[1::8]] = -steep
        if self._period < self.queries:
            q = q.take(np.arange(self.queries) % self._period, axis=2)
        return {"q": q, "k": k, "v": v}

    def output_layout(self) -> kl.Layout:
        lse = {"lse": (self.q_shape[:3], "float32")} if self.return_lse else {}
        return {"output": (self.q_shape, "float32"), **lse}

    def reference(self, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> kl.Arrays:
        """The answer, and the sizes on which its rounding errors depend."""
        output, lse, value_bound = np.empty_like(q), np.empty_like(q[..., 0]), np.empty_like(q[..., :1, :1])
        logit_bound, logit_spread = np.empty_like(q[..., :1]), np.empty_like(q[..., :1])

        def attend(head: Index) -> None:
            its_k, its_v = (array[head[0], head[1] // self.group] for array in (k, v))
            scaled = q[head] / math.sqrt(self.dimension)
            longest_key = np.linalg.norm(its_k, axis=1).max()
            logit_bound[head] = np.linalg.norm(scaled, axis=1, keepdims=True) * longest_key
            logit_spread[head] = _spread(q[head], its_k, longest_key) / math.sqrt(self.dimension)
            value_bound[head] = np.abs(its_v).max()
            if np.array_equal(scaled[self._period :], scaled[: -self._period]):
                scaled = scaled[: self._period]
            for whole, part in zip((output, lse), self._attend(scaled, its_k, its_v), strict=True):
                whole[head] = np.resize(part, whole[head].shape)

        for_each_head(q.shape, attend)
        bounds = {"logit_bound": logit_bound, "logit_spread": logit_spread, "value_bound": value_bound}
        return {"output": output, "lse": lse, **bounds}

    def check(self, outcome: kl.Outcome) -> float:
        got, expected = outcome.outputs, outcome.expected
        # Rounding to the declared type: the values, the weights and the output, then q and k. And float32's sums, over
        # the keys and within a logit.
        summing = self.keys / 4 + 2 * math.sqrt(self.dimension) * expected["logit_bound"]
        allowed = outcome.roundoff * (4 + expected["logit_spread"]) + 2.0**-24 * summing
        value_bound = np.maximum(expected["value_bound"], LEAST_FP16 if outcome.precision == "fp16" else 0)
        tolerance, shares = allowed.min(), allowed / allowed.min()
        errors = [kl.compare("output", got["output"], expected["output"], tolerance, value_bound * shares)]
        if self.return_lse:
            errors.append(kl.compare("lse", got["lse"], expected["lse"], tolerance, 2 * shares[..., 0]))
        return max(errors)

    def check_shapes(self) -> list["Attention"]:
        """In the case's own dimension: part tiles, masks that start within a tile, and few queries on many keys.

        Their heads share keys only if the case's do.
        """
        shapes: list[tuple[type[Attention], int, int, int, int, int, bool]] = [
            (Attention, 2, 4, 2, 131, 131, True),
            (Narrow, 1, 2, 2, 200, 389, True),
            (Narrow, 1, 3, 1, 150, 65, False),
            (Attention, 2, 4, 2, 3, 1153, self.causal),
            (WideRange, 1, 3, 1, 150, 65, False),
        ]
        return [
            kind(batch, heads, queries, keys, self.dimension, causal, self.kv_heads and kv_heads, self.return_lse)
            for kind, batch, heads, kv_heads, queries, keys, causal in shapes
        ]

    def flops(self) -> float:
        return 2 * self.product_flops

    def bytes_moved(self, precision: str) -> float:
        return 2 * self.bytes_of_q_and_k(precision)

    def dense_flops(self) -> float:
        return 4.0 * self.batch * self.heads * self.queries * self.keys * self.dimension

    def _attend(self, scaled: np.ndarray, k: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The output and the log-sum-exp of one head, a few queries at a time."""
        output, lse, step = np.empty_like(scaled), np.empty_like(scaled[:, :1]), max(16, SCORES_AT_ONCE // self.keys)
        for start in range(0, len(scaled), step):
            rows = scaled[start : start + step]
            logits = rows @ k[: start + len(rows) + self.reach].T
            if self.causal:
                logits[:, -len(rows) :][np.triu_indices(len(rows), 1)] = -np.inf
            maximum = logits.max(axis=1, keepdims=True)
            weights = np.exp(np.subtract(logits, maximum, out=logits), out=logits)
            total = weights.sum(axis=1, keepdims=True)
            output[start : start + step] = weights @ v[: weights.shape[1]] / total
            lse[start : start + step] = maximum + np.log(total)
        return output, lse

    def _held(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32)

    @property
    def _period(self) -> int:
        """After how many queries they repeat, and with no mask their outputs too. No tile divides an odd number."""
        return self.queries if self.causal else MOST_SCORES // (self.batch * self.heads * self.keys) | 1


class Narrow(Attention):
    """Inputs that every class holds exactly, so that the tolerance allows nothing for rounding them."""

    def _held(self, values: np.ndarray) -> np.ndarray:
        return _exact(values)


class WideRange(Attention):
    """Each column of v has a scale of its own, and so has each of k, which that of q undoes. fp16 has no such range."""

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={value}" for name, value in self.variant_shape().items())
        return f"{sizes}, with columns scaled by up to 2^±{WIDEST_EXPONENT}"

    def applies_to(self, precision: str) -> bool:
        return precision != "fp16"

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        q, k, v = super().inputs(rng).values()
        of_k, of_v = rng.integers(-WIDEST_EXPONENT, WIDEST_EXPONENT + 1, (2, self.dimension), np.int32)
        return {"q": np.ldexp(q, -of_k), "k": np.ldexp(k, of_k), "v": np.ldexp(v, of_v)}

    def reference(self, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> kl.Arrays:
        """With the scales taken out, the bounds are those of each column."""
        of_k, of_v = (np.frexp(np.abs(array).max(axis=(0, 1, 2)))[1] for array in (k, v))
        plain = super().reference(np.ldexp(q, of_k), np.ldexp(k, -of_k), np.ldexp(v, -of_v))
        return plain | {name: np.ldexp(plain[name], of_v) for name in ("output", "value_bound")}


def _spread(q: np.ndarray, k: np.ndarray, longest_key: float) -> np.ndarray:
    """For each query, how far its score with the longest key moves if each value that bf16 cannot hold moves by all of
    itself, with a random sign. A rounding moves it by a small share of that."""

    def rounded_squares(values: np.ndarray) -> np.ndarray:
        return values * values * (values.astype(np.float32).view(np.uint32) & 0xFFFF != 0)

    if not longest_key:
        return np.zeros_like(q[:, :1])
    of_k, of_rounded_k = (k * k).sum(axis=0), rounded_squares(k).sum(axis=0)
    variance = rounded_squares(q) @ (of_k / of_k.sum()) + (q * q) @ (of_rounded_k / of_k.sum())
    return longest_key * np.sqrt(variance)[:, None]


def _exact(values: np.ndarray) -> np.ndarray:
    """Rounded to what both fp16 and bf16 can hold."""
    return values.astype(ml_dtypes.bfloat16).astype(np.float32).astype(np.float16).astype(np.float32)
