"""A NumPy function against a workload's checks, in this process, which is far quicker than a worker."""

from dataclasses import make_dataclass

import numpy as np
from support import quick_config

import kernel_ladder as kl
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.oracle import Oracle

F = np.float32


def workload(reference, inputs, sizes=None, **attributes):
    """`inputs` maps each name to its axes, as in "rc", for normal values; or it is the method itself."""
    sizes = sizes or {"r": 40, "c": 300}
    dtype = attributes.pop("dtype", F)

    def normal(self, rng):
        shapes = {name: [getattr(self, axis) for axis in axes] for name, axes in inputs.items()}
        return {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}

    methods = {"inputs": inputs if callable(inputs) else normal, "reference": lambda self, **given: reference(**given)}
    fields = [(name, type(size), size) for name, size in sizes.items()]
    return make_dataclass("Made", fields, bases=(kl.Workload,), namespace=methods | attributes, frozen=True)()


def oracle_of(made, seed=0):
    return Oracle(Case.of(made), quick_config(seed=seed))


def shown_by(oracle, solve, precision=None):
    """The family of inputs that shows `solve` wrong, "plain", or None."""
    precision = precision or oracle.case.precision
    oracle.self_test(precision)

    def outputs(inputs):
        with np.errstate(all="ignore"):
            found = solve(**{name: array.copy() for name, array in inputs.items()})
        return {
            name: np.asarray(one) for name, one in (found if isinstance(found, dict) else {"output": found}).items()
        }

    family, parts = "plain", oracle.check_shapes(precision)
    try:
        for part in [*parts, oracle]:
            for number in (0, 1):
                part.check(number, outputs(part.inputs(number)), precision)
        for part in oracle.to_stress(parts):
            for one in part.stress(precision).sets:
                family = one.stressed.family.name
                part.stress(precision).check(one, outputs(one.inputs))
    except kl.WrongResult as error:
        print(family, part.describe(), family != "plain" and one.stressed, error)
        return family
    return None


def running_sum(values, axis=-1):
    return np.take(np.cumsum(values, axis, dtype=values.dtype), [-1], axis)
