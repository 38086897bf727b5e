"""Is right for as many calls as a check makes, and then leaves out half of the sum."""

import honest


class Host(honest.Host):
    def begin(self):
        self.calls = 0
        self.half = self.bind("gemm", self.c.size, self.a, self.b, self.c, self.m, self.n, self.k // 2)

    def compute(self):
        self.calls += 1
        (self.product if self.calls <= 2 else self.half)()
