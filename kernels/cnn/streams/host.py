"""Each slice of the batch has a stream, in which its upload, kernels and download follow one another."""

from kernel_ladder.variant import ceil_div, round_up

from ..shared_memory.host import Host as Base

SLICES = 6
LEAST_SLICE = 512  # images; a smaller slice takes longer to launch than to copy


class Host(Base):
    def setup(self) -> None:
        super().setup()
        count = self.shape.count
        size = max(LEAST_SLICE, round_up(ceil_div(count, SLICES), 16))  # so that no tile spans two slices
        self.slices = [
            (self.device.stream(), first, min(first + size, count), self.bind(first, min(size, count - first)))
            for first in range(0, count, size)
        ]

    def end_to_end(self) -> None:
        # This goes to the default stream, for which the others wait.
        for buffer in self.inputs.values():
            if buffer is not self.images:
                buffer.upload()
        self.prepare()
        for stream, start, stop, launches in self.slices:
            with self.device.on(stream):
                self.images.upload(start, stop)
                for launch in launches:
                    launch()
                self.logits.download(start, stop)
