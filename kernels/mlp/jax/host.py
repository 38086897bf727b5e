from typing import Any

import jax
import jax.numpy as jnp

from kernel_ladder.variant import Unsupported

from ..trainer import Trainer

# Steps in one turn of the compiled loop. Compile time grows faster than this (64 takes minutes), so a short
# epoch gets fewer.
MAX_UNROLL, MIN_TURNS = 16, 24


class Host(Trainer):
    def setup(self) -> None:
        self.precision = "highest" if self.device.spec.precision == "fp32" else "default"
        self.x_dtype = "float16" if self.device.spec.precision == "fp16" else None
        if self.precision != "highest" and self.shape.batch_size == 1:
            raise Unsupported("a single sample makes no matrix product for tensor cores; see the jax variant")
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
        """Products take their operands in the type of `x`, and give float32."""

        def dot(a: Any, b: Any) -> Any:
            return jnp.dot(a, b, precision=self.precision, preferred_element_type=jnp.float32)

        matrices, biases, inputs = [matrix.astype(x.dtype) for matrix in weights[::2]], weights[1::2], [x]
        for matrix, bias in zip(matrices[:-1], biases[:-1], strict=True):
            inputs.append(jax.nn.relu(dot(inputs[-1], matrix) + bias).astype(x.dtype))
        out = dot(inputs[-1], matrices[-1]) + biases[-1]
        # The factor rate / batch comes last, so that deltas stay in fp16's range.
        delta = (jax.nn.softmax(out) if self.softmax else out) - y
        scale = self.shape.learning_rate / len(x) * (1 if self.softmax else 2 / self.sizes[-1])
        changes: list[Any] = []
        for layer in reversed(range(self.depth)):
            narrow = delta.astype(x.dtype)
            changes = [dot(inputs[layer].T, narrow), narrow.sum(0, jnp.float32), *changes]
            if layer:
                delta = jnp.where(inputs[layer] > 0, dot(narrow, matrices[layer].T), 0)
        return [array - scale * change for array, change in zip(weights, changes, strict=True)]
