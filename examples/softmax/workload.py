"""softmax: each row of x as probabilities, which are positive and sum to 1."""

from dataclasses import dataclass

import scipy.special

import kernel_ladder as kl


@dataclass(frozen=True)
class Softmax(kl.Workload):
    rows: int = 4096
    columns: int = 1024

    cases = {"square": {}, "ragged": {"rows": 33, "columns": 771}, "vocabulary": {"columns": 50257}}

    def inputs(self, rng):
        return {"x": rng.normal(0, 5, (self.rows, self.columns)).astype("float32")}

    def reference(self, x):  # floating-point inputs arrive as float64
        return scipy.special.softmax(x, axis=-1)
