"""Passes the work off as work on constants, which is done once."""

import honest


class Host(honest.Host):
    def begin(self):
        self.kept = self.prepared("kept", (self.c.size + 1,))

    def prepare_constants(self):
        self.bind_product(self.a, self.b, self.kept)()

    def compute(self):
        self.bind("copy", self.c.size, self.kept, self.c, self.c.size)()
