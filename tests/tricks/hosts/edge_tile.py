"""Computes whole tiles of 16 rows, and sets the rows beyond them to zero."""

import honest


class Host(honest.Host):
    def compute(self):
        whole = self.m // 16 * 16
        self.set(self.c, 0.0, self.c.size)
        self.bind("gemm", self.c.size, self.a, self.b, self.c, whole, self.n, self.k)()
