import torch

from kernel_ladder.variant import Unsupported
from kernels.cnn.torch.host import Host as Base
from kernels.cnn.torch.host import hidden_layer

# From this many images on, a batch gets code for its own size. Smaller ones share one compilation.
OWN_CODE = 1000

compiled = torch.compile(hidden_layer, dynamic=False, fullgraph=True)


class Host(Base):
    def setup(self) -> None:
        if self.shape.count == 1:
            raise Unsupported("torch.compile would compile anew for a batch of one image")
        super().setup()
        if self.shape.count < OWN_CODE:
            torch._dynamo.mark_dynamic(self.operands[0], 0, min=2, max=OWN_CODE - 1)
        self.network = compiled
        self.replay = self.device.graph(self.infer)

    def compute(self) -> None:
        self.replay()
