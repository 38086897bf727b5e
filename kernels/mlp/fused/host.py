from kernel_ladder.variant import Unsupported
from kernels.mlp.trainer import Trainer

MAX_SIZES = (784, 128, 10)
THREADS = 416


class Cluster(Trainer):
    """A network small enough to stay on chip, trained by one launch."""

    def setup_for(self, batch_sizes: range) -> None:
        layers, batch = self.shape.layers, self.shape.batch_size
        fits = len(layers) == len(MAX_SIZES) and all(size <= most for size, most in zip(layers, MAX_SIZES, strict=True))
        if not (fits and self.shape.loss == "cross_entropy" and batch in batch_sizes):
            batches = f"{batch_sizes[0]} to {batch_sizes[-1]}" if len(batch_sizes) > 1 else batch_sizes[0]
            raise Unsupported(f"built for networks up to 784-128-10 with cross-entropy and batch size {batches}")
        super().setup()
        self.network = *self.start, *self.trained, *self.sizes, self.shape.samples, self.shape.learning_rate


class Host(Cluster):
    def setup(self) -> None:
        self.setup_for(range(1, 2))
        self.train_epoch = self.device.kernel("train_epoch").bind(
            self.defines["CLUSTER"], THREADS, self.x, self.y, *self.network, shared=self.device.max_shared_bytes
        )

    def compute(self) -> None:
        self.train_epoch()
