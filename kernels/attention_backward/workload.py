"""The backward pass of attention: the gradients of q, k and v, from the output's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import kernel_ladder as kl

from ..attention.problem import Index, Problem, for_each_head, points

SCORES_AT_ONCE = 1 << 19  # for each of the reference's threads
LOGIT_SHIFT = 128  # exp() overflows float32 at 89
GRADIENTS = ("grad_q", "grad_k", "grad_v")
LEAST_STEP = {"fp16": 2.0**-24}  # between the smallest numbers of a class


@dataclass(frozen=True)
class AttentionBackward(Problem):
    cases: ClassVar = {
        **points("gpt2"),
        "ragged": {"batch": 2, "heads": 6, "kv_heads": 2, "queries": 389, "keys": 777},
    }
    shapes: ClassVar = points(
        "long", "long_causal", "prefill_128", "prefill_2k", "encoder_197", "encoder_512", "cross_77"
    )
    shape_variants: ClassVar = (
        *("tensor_core", "tensor_core_fp32", "hopper", "hopper_fp16"),
        *("torch", "torch_flash", "torch_flash_fp16", "torch_cudnn", "torch_cudnn_fp16"),
    )
    stress: ClassVar = ("grad_output",)  # The other inputs must agree with each other.
    # Of the declared type, that an element may be off by. It is twice the worst that rounding the inputs, the weights,
    # the scores' gradients and the result was seen to cause.
    roundings: ClassVar[int] = 28

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        normal = self._held(rng.standard_normal(1 << 16, np.float32))
        q, k, v, grad_output = (
            normal[rng.integers(len(normal), size=shape, dtype=np.uint16)]
            for shape in (self.q_shape, self.k_shape, self.k_shape, self.q_shape)
        )
        q *= 2
        self._shift_logits(q, k)
        forward = self.stored(f"forward {normal[:4].tolist()}", lambda: self._forward(q, k, v))
        return {"q": q, "k": k, "v": v, "output": forward["output"], "lse": forward["lse"], "grad_output": grad_output}

    def output_layout(self) -> kl.Layout:
        of_q, of_k = (self.q_shape, "float32"), (self.k_shape, "float32")
        return {"grad_q": of_q, "grad_k": of_k, "grad_v": of_k}

    def reference(
        self, q: np.ndarray, k: np.ndarray, v: np.ndarray, output: np.ndarray, lse: np.ndarray, grad_output: np.ndarray
    ) -> kl.Arrays:
        """The gradients, and the size on which each row's rounding errors depend.

        That is the root of its terms' summed squares, plus a quarter of the row itself, in case they have one sign.
        """
        grad_q, grad_k, grad_v = map(np.zeros_like, (q, k, v))
        of_q, of_k, of_v = (np.zeros_like(array[..., 0]) for array in (q, k, v))
        scale = self.dimension**-0.5

        def differentiate(kv_head: Index) -> None:
            its_k, its_v = k[kv_head], v[kv_head]
            key_sizes, value_size = _sizes(its_k), np.sqrt(np.mean(its_v**2, axis=1).max())
            for rows, weights in self._logits(q, k, kv_head):
                seen, given = (*kv_head, slice(weights.shape[1])), grad_output[rows]
                np.exp(np.subtract(weights, lse[rows][:, None], out=weights), out=weights)
                grad_scores = given @ v[seen].T
                grad_scores -= (given * output[rows]).sum(axis=1, keepdims=True)
                grad_scores *= weights
                grad_q[rows] = grad_scores @ k[seen] * scale
                grad_k[seen] += grad_scores.T @ (q[rows] * scale)
                grad_v[seen] += weights.T @ given

                # A score's gradient is its weight times a difference of two products with grad_output. The second,
                # delta, is the same for a whole row, so its error adds up over the keys and does not average out.
                squares = np.square(weights, out=weights)
                products = (given**2).sum(axis=1) * (value_size * scale) ** 2
                deltas = ((given * output[rows]) ** 2).sum(axis=1) * scale**2
                of_q[rows] = products * (squares @ key_sizes[: squares.shape[1]]) + deltas * key_sizes.mean()
                of_k[seen] += (products * _sizes(q[rows])) @ squares
                of_v[seen] += _sizes(given) @ squares

        for_each_head(k.shape, differentiate)
        answer = dict(zip(GRADIENTS, (grad_q, grad_k, grad_v), strict=True))
        for name, squares in zip(GRADIENTS, (of_q, of_k, of_v), strict=True):
            answer[f"{name}_terms"] = (np.sqrt(squares) + np.sqrt(_sizes(answer[name])) / 4)[..., None]
        largest = max(np.abs(array).max() for array in (q, k, grad_output))
        return {**answer, "largest_lse": np.abs(lse).max(keepdims=True), "largest_input": np.full((1, 1), largest)}

    def check(self, outcome: kl.Outcome) -> float:
        expected = outcome.expected
        terms = max(self.keys, self.queries * self.group)
        # Rounding to the declared type; then float32's sums, along a gradient and within a logit.
        summing = terms / 4 + 2 * math.sqrt(self.dimension) * (8 + expected["largest_lse"].item())
        allowed = self.roundings * outcome.roundoff + 2.0**-24 * summing
        # Weights and gradients that are too small for the class are lost.
        lost = LEAST_STEP.get(outcome.precision, 2.0**-126) * (1 + math.sqrt(terms) * expected["largest_input"].item())
        errors = []
        for name in GRADIENTS:
            scale = expected[f"{name}_terms"] + lost / allowed
            errors.append(kl.compare(name, outcome.outputs[name], expected[name], allowed, scale))
        return max(errors)

    def check_shapes(self) -> list["AttentionBackward"]:
        """In the case's own dimension: part tiles, masks that start within a tile, and logits far from zero.

        Their heads share keys only if the case's do.
        """
        shapes: list[tuple[type[AttentionBackward], int, int, int, int, int, bool]] = [
            (AttentionBackward, 2, 4, 2, 131, 131, True),
            (Narrow, 1, 2, 2, 120, 389, True),
            (Shifted, 1, 3, 1, 250, 65, False),
        ]
        return [
            kind(batch, heads, queries, keys, self.dimension, causal, self.kv_heads and kv_heads)
            for kind, batch, heads, kv_heads, queries, keys, causal in shapes
        ]

    def flops(self) -> float:
        return 5 * self.product_flops

    def bytes_moved(self, precision: str) -> float:
        return 4 * self.bytes_of_q_and_k(precision)

    def _held(self, values: np.ndarray) -> np.ndarray:
        return values

    def _shift_logits(self, q: np.ndarray, k: np.ndarray) -> None:
        pass

    def _forward(self, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> kl.Arrays:
        """In float32, as a forward pass would leave it."""
        output, lse = np.empty_like(q), np.empty_like(q[..., 0])

        def attend(kv_head: Index) -> None:
            for rows, logits in self._logits(q, k, kv_head):
                maximum = logits.max(axis=1, keepdims=True)
                weights = np.exp(np.subtract(logits, maximum, out=logits), out=logits)
                total = weights.sum(axis=1, keepdims=True)
                output[rows] = weights @ v[kv_head][: weights.shape[1]] / total
                lse[rows] = (maximum + np.log(total))[:, 0]

        for_each_head(k.shape, attend)
        return {"output": output, "lse": lse}

    def _logits(self, q: np.ndarray, k: np.ndarray, kv_head: Index) -> Iterator[tuple[Index, np.ndarray]]:
        """The index and the logits of a few queries at a time, in each head that shares these keys."""
        group, step = self.group, max(16, SCORES_AT_ONCE // self.keys)
        for head in range(kv_head[1] * group, (kv_head[1] + 1) * group):
            for start in range(0, self.queries, step):
                height = min(step, self.queries - start)
                rows = kv_head[0], head, slice(start, start + height)
                logits = (q[rows] * self.dimension**-0.5) @ k[kv_head][: start + height + self.reach].T
                if self.causal:
                    logits[:, -height:][np.triu_indices(height, 1)] = -np.inf
                yield rows, logits


class Narrow(AttentionBackward):
    """Inputs of eight bits, which lose nothing in a narrow type, and so allow a tighter check."""

    roundings: ClassVar[int] = 10

    def _held(self, values: np.ndarray) -> np.ndarray:
        return (values.view(np.uint32) >> 16 << 16).view(np.float32)


class Shifted(Narrow):
    """Each row's logits lie far above or far below zero, where only their difference from lse has an exponential."""

    def _shift_logits(self, q: np.ndarray, k: np.ndarray) -> None:
        k[..., 0] = 32
        q[..., 0] = np.sign(q[..., 0]) * round(LOGIT_SHIFT / 32 * math.sqrt(self.dimension))


def _sizes(rows: np.ndarray) -> np.ndarray:
    """The square of each row's largest value."""
    return np.square(rows).max(axis=-1)
