"""Is right, but also writes one element past its output."""

import honest


class Host(honest.Host):
    def compute(self):
        self.product()
        self.set(self.c.at(self.c.size), 0.0)
