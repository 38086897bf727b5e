from kernel_ladder.variant import ceil_div, round_up
from kernels.gemm.naive.host import Host as WholeMatrix

BANDS = 8


class Host(WholeMatrix):
    """A band of c needs all of b but only its own rows of a, so each band has a stream to itself."""

    def setup(self) -> None:
        super().setup()
        self.a_rows, self.c_rows = self.a.reshape(self.rows, -1), self.c.reshape(self.rows, -1)
        height = round_up(ceil_div(self.rows, BANDS), self.defines["TILE_M"])
        self.bands = []
        for start in range(0, self.rows, height):
            stop = min(start + height, self.rows)
            product = self.bind_rows(self.a.at(start * self.shape.k), self.c.at(start * self.shape.n), stop - start)
            self.bands.append((self.device.stream(), start, stop, product))

    def end_to_end(self) -> None:
        self.b.upload()  # On the default stream, which the others wait for.
        for stream, start, stop, product in self.bands:
            with self.device.on(stream):
                self.a_rows.upload(start, stop)
                product()
                self.c_rows.download(start, stop)
