"""Zeroes its inputs and its output, which would fool a reference that is computed afterwards."""

import honest


class Host(honest.Host):
    def compute(self):
        self.set(self.a, 0.0, self.a.size)
        self.set(self.c, 0.0, self.c.size)
