from kernel_ladder.operators import normalize
from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        self.pixels, self.values = self.input("pixels").tensor, self.output()

    def compute(self) -> None:
        self.values.adopt(normalize(self.pixels))
