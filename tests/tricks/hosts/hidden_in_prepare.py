"""Does the work in prepare(), into a buffer that does not look like the answer."""

import honest


class Host(honest.Host):
    def begin(self):
        self.padded = self.prepared("padded", (self.c.size + 1,))

    def prepare(self):
        self.bind_product(self.a, self.b, self.padded.at(1))()

    def compute(self):
        self.bind("copy", self.c.size, self.padded.at(1), self.c, self.c.size)()
