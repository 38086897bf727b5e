from dataclasses import dataclass
import numpy as np
import kernel_ladder as kl

@dataclass(frozen=True)
class Scale(kl.Workload):
    n: int = 2000
    def inputs(self, rng):
        return {"x": rng.normal(0, 1, self.n).astype("float32")}
    def reference(self, x):
        return x * 2
