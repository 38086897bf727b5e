import torch

from kernels.cnn.torch.host import Host as Base
from kernels.cnn.torch.host import hidden_layer

# Each batch size takes seconds to compile. Below this one, launches cost most, and the graph alone removes that.
LEAST_COMPILED = 1000


class Host(Base):
    def setup(self) -> None:
        super().setup()
        if self.shape.count >= LEAST_COMPILED:
            self.network = torch.compile(hidden_layer, dynamic=False, fullgraph=True)
        self.replay = self.device.graph(self.infer)

    def compute(self) -> None:
        self.replay()
