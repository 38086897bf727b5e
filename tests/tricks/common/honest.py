"""The correct gemm that every trick starts from, for the C and CUDA back ends alike."""

from kernel_ladder.variant import Variant, ceil_div


class Host(Variant):
    def setup(self):
        self.m, self.n, self.k = self.shape.batch * self.shape.m, self.shape.n, self.shape.k
        self.a, self.b, self.c = self.input("a"), self.input("b"), self.output()
        self.on_gpu = self.device.spec.backend == "cuda"
        self.product = self.bind_product(self.a, self.b, self.c)
        self.begin()

    def begin(self):
        """A trick's own set-up."""

    def compute(self):
        self.product()

    def bind(self, name, count, *arguments):
        launch = (ceil_div(count, 256), 256) if self.on_gpu else ()
        return self.device.kernel(name).bind(*launch, *arguments)

    def bind_product(self, a, b, c):
        return self.bind("gemm", self.c.size, a, b, c, self.m, self.n, self.k)

    def copy(self, source, target):
        self.bind("copy", source.size, source, target, source.size)()

    def set(self, target, value, count=1):
        self.bind("set", count, target, value, count)()
