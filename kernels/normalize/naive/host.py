from collections.abc import Callable

from kernel_ladder.variant import Variant, ceil_div


class Host(Variant):
    """Launches the kernel for the input's type, with a thread for every PIXELS_PER_THREAD pixels."""

    def setup(self) -> None:
        self.pixels, self.values = self.input("pixels"), self.output()
        self.normalize = self.bind_range(0, self.shape.count)

    def bind_range(self, start: int, stop: int) -> Callable[[], None]:
        threads = self.defines["THREADS"]
        blocks = ceil_div(stop - start, threads * self.defines["PIXELS_PER_THREAD"])
        kernel = self.device.kernel(f"normalize_{self.shape.dtype}")
        return kernel.bind(blocks, threads, self.pixels.at(start), self.values.at(start), stop - start)

    def compute(self) -> None:
        self.normalize()
