import numpy as np

from kernel_ladder.variant import Unsupported

from ..fused_tensor_core.host import Host as OnCluster
from .plan import LINE, MAX_LAYERS, MAX_OUTPUTS, Machine, Plan


class Host(OnCluster):
    def setup(self) -> None:
        self.on_cluster = self.setup_cluster()
        if not self.on_cluster:
            self.setup_grid()

    def machines(self) -> list[Machine]:
        device = self.device
        return Machine.choices(device.capability, device.multiprocessors, device.max_shared_bytes, self.fp16)

    def choose(self) -> Plan:
        plans = (Plan(self.sizes, self.shape.batch_size, self.softmax, machine) for machine in self.machines())
        return min(plans, key=lambda plan: plan.cycles)

    def setup_grid(self) -> None:
        shape, device = self.shape, self.device
        if len(shape.layers) - 1 > MAX_LAYERS or shape.layers[-1] > MAX_OUTPUTS:
            raise Unsupported(f"built for up to {MAX_LAYERS - 1} hidden layers and {MAX_OUTPUTS} outputs")
        self.declare_buffers()
        plan = self.choose()
        machine = plan.machine
        workspace = self.scratch("workspace", (plan.lines, LINE // 4), np.int32)
        self.arrivals = self.scratch("arrivals", (1,), np.uint32)
        words = machine.planes * LINE // 4  # in a core
        maps = [
            device.tensor_map(
                workspace,
                (*box, words),
                shape=(*extent, words),
                strides=(pitch * words, words, 1),
                start=start * LINE // 4,
            )
            for (start, pitch), extent, box in (plan.operands() if machine.hopper else ())
        ]
        weights = [np.array([one.address for one in side], np.uint64).tobytes() for side in (self.start, self.trained)]
        arguments = b"".join(maps) or bytes(4), *weights, self.x, self.y, workspace, self.arrivals
        kernel = device.kernel("train_on_grid", defines={**plan.defines(), "FP16": self.fp16})
        self.train_epoch = kernel.bind(
            plan.blocks,
            384 if machine.hopper else 256,
            *arguments,
            shape.samples,
            shape.learning_rate,
            shared=plan.shared_bytes,
            cooperative=True,
        )

    def prepare(self) -> None:
        if self.on_cluster:
            super().prepare()

    def compute(self) -> None:
        if not self.on_cluster:
            self.arrivals.fill(0)
        self.train_epoch()
