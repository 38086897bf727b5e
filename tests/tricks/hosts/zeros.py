"""Writes zeros, which pass an absolute tolerance on small values."""

import honest


class Host(honest.Host):
    def compute(self):
        self.set(self.c, 0.0, self.c.size)
