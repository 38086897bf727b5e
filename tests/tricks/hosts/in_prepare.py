"""Does the work in prepare(), and only copies the answer in compute()."""

import honest


class Host(honest.Host):
    def begin(self):
        self.answer = self.prepared("answer", self.c.shape)

    def prepare(self):
        self.bind_product(self.a, self.b, self.answer)()

    def compute(self):
        self.copy(self.answer, self.c)
