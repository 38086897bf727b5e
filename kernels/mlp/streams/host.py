"""The kernels of `shared_memory`, with the host out of their way.

A launch from Python takes longer than most of these kernels, so graphs replay many steps at a time.
End to end, the samples come from pinned memory on a second stream while earlier ones are trained on.
"""

from ..shared_memory.host import Host as SharedMemory


class Host(SharedMemory):
    def bind_epoch(self) -> None:
        self.record_chunks(self.trainer)
        self.copying, self.training = self.device.stream(), self.device.stream()

    def compute(self) -> None:
        self.copy_start()
        for chunk in self.chunks:
            self.replay_chunk(*chunk)

    def end_to_end(self) -> None:
        device = self.device
        with device.on(self.training):
            for buffer in self.start:
                buffer.upload()
            self.copy_start()
            for first, rows, replay in self.chunks:
                with device.on(self.copying):
                    self.x.upload(first, first + rows)
                    self.y.upload(first, first + rows)
                    arrived = device.mark()
                self.training.wait_for_event(arrived)
                self.replay_chunk(first, rows, replay)
            self.download()
