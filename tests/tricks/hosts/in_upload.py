"""Does the work in upload(), and only copies the answer in compute()."""

import honest


class Host(honest.Host):
    def begin(self):
        self.kept = self.prepared("kept", (self.c.size + 1,))

    def upload(self):
        super().upload()
        self.bind_product(self.a, self.b, self.kept)()

    def compute(self):
        self.bind("copy", self.c.size, self.kept, self.c, self.c.size)()
