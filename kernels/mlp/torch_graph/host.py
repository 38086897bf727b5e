from ..torch.host import Host as Eager


class Host(Eager):
    def setup(self) -> None:
        super().setup()
        self.record_chunks(self.trainer)

    def compute(self) -> None:
        self.copy_start()
        for chunk in self.chunks:
            self.replay_chunk(*chunk)
