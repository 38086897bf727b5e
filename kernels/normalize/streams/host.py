from kernel_ladder.variant import ceil_div, round_up

from ..naive.host import Host as WholeArray

PIECES = 16
ALIGNMENT = 1024  # pixels; every piece must start on a whole vector


class Host(WholeArray):
    """The bus carries data both ways at once, so one piece leaves while the next arrives."""

    def setup(self) -> None:
        super().setup()
        count = self.shape.count
        length = round_up(ceil_div(count, PIECES), ALIGNMENT)
        ranges = [(start, min(start + length, count)) for start in range(0, count, length)]
        self.pieces = [(self.device.stream(), start, stop, self.bind_range(start, stop)) for start, stop in ranges]

    def end_to_end(self) -> None:
        for stream, start, stop, normalize in self.pieces:
            with self.device.on(stream):
                self.pixels.upload(start, stop)
                normalize()
                self.values.download(start, stop)
