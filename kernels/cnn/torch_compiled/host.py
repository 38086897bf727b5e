import torch

from ..torch.host import Host as Base
from ..torch.host import convolutions

# Each count takes seconds to compile. Below this one, where launches cost most, all but 1 share the same code.
LEAST_SPECIALIZED = 1000


class Host(Base):
    def setup(self) -> None:
        super().setup()
        if self.shape.count < LEAST_SPECIALIZED:
            torch._dynamo.maybe_mark_dynamic(self.images, 0)
        else:
            torch.compiler.reset()  # Otherwise that shared code would serve here too.
        self.convolutions = torch.compile(convolutions, dynamic=False, fullgraph=True)
        self.replay = self.device.graph(super().compute)

    def compute(self) -> None:
        self.replay()
