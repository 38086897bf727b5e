from dataclasses import dataclass

import numpy as np
import pytest
from support import make_case

import kernel_ladder as kl
from kernel_ladder.workload.sizes import Dimensions


@dataclass(frozen=True)
class Windows(kl.Workload):
    length: int = 100
    width: int = 3

    def inputs(self, rng):
        return {"x": rng.random((2, self.length)), "padded": rng.random(self.length + 2)}

    def reference(self, x, padded):
        return np.lib.stride_tricks.sliding_window_view(x, self.width, axis=1)


def test_a_field_that_takes_few_values_is_found():
    dimensions = Dimensions(make_case("attention").instance())
    assert dimensions.inputs["k"] == ("batch", "heads", "keys", "dimension")
    assert dimensions.outputs == {"output": ("batch", "heads", "queries", "dimension")}


def test_other_dimensions_are_asked_of_the_workload():
    dimensions = Dimensions(Windows(width=4))
    assert dimensions.inputs == {"x": (2, "length"), "padded": ({"length"},)}
    sizes = dimensions.sizes({"x": (2, 50), "padded": (52,)})
    assert dimensions.output_shapes(sizes) == {"output": (2, 47, 4)}
    assert dimensions.layouts(sizes)[0]["padded"] == ((52,), "float64")


@pytest.mark.parametrize("rule", [lambda n: n // 2, lambda n: -(-n // 2048), lambda n: min(n, 100)])
def test_a_dimension_that_changes_only_now_and_then_is_not_taken_for_a_simple_one(rule):
    @dataclass(frozen=True)
    class Blocks(kl.Workload):
        n: int = 4096

        def inputs(self, rng):
            return {"x": rng.random(self.n)}

        def reference(self, x):
            return x[: rule(self.n)]

    assert Dimensions(Blocks()).output_shapes({"n": 9000}) == {"output": (rule(9000),)}
