from collections.abc import Callable

from kernel_ladder.variant import Variant, ceil_div, round_up

BANDS = 8


class Host(Variant):
    """A band of c needs all of b but only its own rows of a, so each band has a stream to itself."""

    def setup(self) -> None:
        rows = self.shape.batch * self.shape.m
        self.a, self.b, self.c = self.input("a").reshape(rows, -1), self.input("b"), self.output().reshape(rows, -1)
        self.product = self.bind_rows(0, rows)
        height = round_up(ceil_div(rows, BANDS), self.defines["TILE_M"])
        ranges = [(start, min(start + height, rows)) for start in range(0, rows, height)]
        self.bands = [(self.device.stream(), start, stop, self.bind_rows(start, stop)) for start, stop in ranges]

    def bind_rows(self, start: int, stop: int) -> Callable[[], None]:
        rows, n, k = stop - start, self.shape.n, self.shape.k
        tiles = ceil_div(rows, self.defines["TILE_M"]) * ceil_div(n, self.defines["TILE_N"])
        arguments = self.a.at(start * k), self.b, self.c.at(start * n), rows, n, k
        return self.device.kernel("gemm").bind(tiles, self.defines["THREADS"], *arguments)

    def compute(self) -> None:
        self.product()

    def end_to_end(self) -> None:
        self.b.upload()  # On the default stream, which the others wait for.
        for stream, start, stop, product in self.bands:
            with self.device.on(stream):
                self.a.upload(start, stop)
                product()
                self.c.download(start, stop)
