from ..torch.host import Host as Base

THREAD_IMAGES = 32  # in a batch, for each thread. One batch of 2,000 takes 1.7 times as long.


class Host(Base):
    def setup(self) -> None:
        super().setup()
        size = THREAD_IMAGES * self.device.threads
        self.batches = list(zip(self.images.split(size), self.logits.split(size), strict=True))

    def compute(self) -> None:
        for images, logits in self.batches:
            self.infer(images, logits)
