import numpy as np

from kernel_ladder.variant import Unsupported, ceil_div

from ..trainer import Trainer

OWNERS, THREADS, MAX_BATCH, MAX_OUTPUTS = 8, 384, 64, 16  # as in layout.cuh
OWNER_REGISTERS = 168  # for weights and the transposed batch
CLUSTERS = 16, 8  # Not every GPU or partition can start the first.


class Host(Trainer):
    def setup(self) -> None:
        if not self.setup_cluster():
            raise Unsupported(
                f"built for one hidden layer, up to {MAX_OUTPUTS} outputs and a batch of up to {MAX_BATCH}, "
                "with a first matrix and two batches that fit on one cluster, such as 784-256-10"
            )

    @property
    def fp16(self) -> bool:
        return self.device.spec.precision == "fp16"

    def declare_buffers(self) -> None:
        self.x_dtype = "float16" if self.fp16 else None
        super().setup()

    def setup_cluster(self) -> bool:
        """Whether the network fits on a cluster. If not, nothing is allocated."""
        shape, device, planes = self.shape, self.device, 1 if self.fp16 else 3
        if len(shape.layers) != 3 or device.capability != (9, 0):
            return False
        (ins, hidden, outs), batch = shape.layers, shape.batch_size
        sizes = {"INS": ins, "HIDDEN": hidden, "OUTS": outs, "BATCH": batch, "SOFTMAX": shape.loss == "cross_entropy"}
        for most in CLUSTERS:
            blocks = min(most, max(2, 1 << (ceil_div(hidden, 8) - 1).bit_length()))
            shared = shared_bytes(shape.layers, batch, planes, blocks)
            if shared is None or shared > device.max_shared_bytes:
                return False
            defines = {**sizes, "ON_CLUSTER": 1, "BLOCKS": blocks, "FP16": self.fp16, "SPLIT": not self.fp16}
            kernel = device.kernel("train_on_cluster", defines=defines)
            if kernel.resident_clusters(THREADS, blocks, shared):
                break
        else:
            return False
        self.declare_buffers()
        steps = ceil_div(shape.samples, batch)
        batches = self.prepared("batches", (steps, ins // 16 + 1, planes, batch, 16), np.uint16)
        self.arrange = device.kernel("arrange_batches", defines=defines).bind(
            steps, 256, self.x, batches, shape.samples
        )
        arguments = batches, self.y, *self.start, *self.trained, shape.samples, shape.learning_rate
        self.train_epoch = kernel.bind(blocks, THREADS, *arguments, shared=shared)
        return True

    def prepare(self) -> None:
        self.arrange()

    def compute(self) -> None:
        self.train_epoch()


def shared_bytes(layers: list[int], batch: int, planes: int, blocks: int) -> int | None:
    """Enough for `Shared` in layout.cuh, or None if the network does not fit the registers."""
    (ins, hidden, outs), groups = layers, ceil_div(batch, 16)
    spans, octets = ins // 16 + 1, ceil_div(hidden, 8 * blocks)
    held = ceil_div(spans, OWNERS) * 4 * (groups * planes + octets)
    if outs > MAX_OUTPUTS or batch > MAX_BATCH or held > OWNER_REGISTERS or octets * max(2, groups, planes) > 8:
        return None
    parts, strips = OWNERS * octets * (256 if planes == 1 else 512), 2 * (octets + 1) * planes * 256
    return 2 * spans * planes * batch * 32 + groups * (parts + strips + 1024) + 256
