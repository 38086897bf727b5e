from typing import Any

import jax
import jax.numpy as jnp

from kernel_ladder.variant import Unsupported
from kernels.mlp.trainer import Trainer

# Steps in one turn of the compiled loop. Compile time grows faster than this (64 takes minutes), so a short
# epoch gets fewer.
MAX_UNROLL, MIN_TURNS = 16, 24


class Host(Trainer):
    def setup(self) -> None:
        self.precision = "highest" if self.device.spec.precision == "fp32" else "default"
        if self.precision == "default" and self.shape.batch_size == 1:
            raise Unsupported("a single sample makes no matrix product for tf32 to speed up; see the jax variant")
        super().setup()
        self.epoch = jax.jit(self.train).lower(*self.arguments()).compile()

    def arguments(self) -> tuple[Any, ...]:
        return [buffer.array for buffer in self.start], self.x.array, self.y.array

    def compute(self) -> None:
        for buffer, array in zip(self.trained, self.epoch(*self.arguments()), strict=True):
            buffer.array = array

    def train(self, weights: list[Any], x: Any, y: Any) -> list[Any]:
        batch = self.shape.batch_size
        whole = len(x) // batch * batch
        batches = tuple(array[:whole].reshape(-1, batch, array.shape[1]) for array in (x, y))
        unroll = max(1, min(MAX_UNROLL, whole // batch // MIN_TURNS))
        weights, _ = jax.lax.scan(lambda now, pair: (self.step(now, *pair), None), weights, batches, unroll=unroll)
        return self.step(weights, x[whole:], y[whole:]) if whole < len(x) else weights

    def step(self, weights: list[Any], x: Any, y: Any) -> list[Any]:
        def outputs(weights: list[Any]) -> Any:
            values = x
            for layer in range(self.depth):
                values = jax.nn.relu(values) if layer else values
                values = jnp.dot(values, weights[2 * layer], precision=self.precision) + weights[2 * layer + 1]
            return values

        out, pull_back = jax.vjp(outputs, weights)
        delta = jax.nn.softmax(out) - y if self.softmax else (out - y) * (2 / self.sizes[-1])
        (changes,) = pull_back(delta * (self.shape.learning_rate / len(x)))
        return [array - change for array, change in zip(weights, changes, strict=True)]
