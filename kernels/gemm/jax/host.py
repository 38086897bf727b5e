from functools import partial

import jax
import jax.numpy as jnp

from kernel_ladder.variant import Unsupported, Variant


class Host(Variant):
    def setup(self) -> None:
        if 1 in (self.shape.batch * self.shape.m, self.shape.n):
            raise Unsupported("on a single row or column, XLA's six-product mode misses fp32's tolerance")
        self.a, self.b, self.c = self.input("a"), self.input("b"), self.output()
        # The two modes with three products are faster, and miss fp32's tolerance.
        product = jax.jit(partial(jnp.dot, precision="BF16_BF16_F32_X6"))
        operands = (jax.ShapeDtypeStruct(buffer.shape, buffer.dtype) for buffer in (self.a, self.b))
        self.product = product.lower(*operands).compile()

    def compute(self) -> None:
        self.c.array = self.product(self.a.array, self.b.array)
