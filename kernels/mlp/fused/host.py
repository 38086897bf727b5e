from kernel_ladder.variant import Unsupported

from ..trainer import Trainer

MAX_SIZES = (784, 128, 10)
THREADS, GROUP = 384, 32  # as in layout.cuh
PORTABLE_CLUSTER = 8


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
        blocks, shared = self.defines["CLUSTER"], self.device.max_shared_bytes
        kernel = self.device.kernel("train_epoch")
        if not kernel.resident_clusters(THREADS, blocks, shared):
            blocks, kernel = PORTABLE_CLUSTER, self.device.kernel("train_epoch", defines={"CLUSTER": PORTABLE_CLUSTER})
        deltas = self.scratch("deltas", (2, GROUP, MAX_SIZES[1]))
        self.train_epoch = kernel.bind(blocks, THREADS, self.x, self.y, deltas, *self.network, shared=shared)

    def compute(self) -> None:
        self.train_epoch()
