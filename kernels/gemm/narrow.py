"""The host side of narrow.cuh."""

import numpy as np

from kernel_ladder.variant import Variant, ceil_div, round_up

THREADS = 256


class NarrowingHost(Variant):
    """Prepares `self.a` (rows × pitch) and `self.b` (n × pitch) in fp16, padded with zeros."""

    def setup_operands(self, k_step: int, m_step: int = 1, n_step: int = 1) -> None:
        self.rows, k = self.shape.batch * self.shape.m, self.shape.k
        self.pitch = round_up(k, k_step)
        self.a = self.prepared("narrow a", (round_up(self.rows, m_step), self.pitch), np.float16)
        self.b = self.prepared("narrow b", (round_up(self.shape.n, n_step), self.pitch), np.float16)
        self.narrowings = [
            self.device.kernel(f"narrow_{name}").bind(
                ceil_div(rows * k, THREADS), THREADS, self.input(name), narrowed, rows, k, self.pitch
            )
            for name, narrowed, rows in (("a", self.a, self.rows), ("b", self.b, self.shape.n))
        ]

    def prepare(self) -> None:
        for narrow in self.narrowings:
            narrow()
