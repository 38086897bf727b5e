"""Each fitted cost model against the timings that are kept beside its rung."""

from dataclasses import replace

import numpy as np
import pytest

from scripts.fit_costs import Timings, load
from scripts.stand_in import H100, REPOSITORY, Device, Problem, Rung, attached

# The rungs that share each set of constants.
MODELS = (
    "gemm/hopper",
    "gemm/hopper_fp32",
    "conv/hopper conv/hopper_sparse",
    "mlp/persistent mlp/persistent_tensor_core",
)


@pytest.mark.parametrize("rungs", MODELS)
def test_the_constants_choose_well_among_the_timed_plans(rungs):
    survey, costs, table = load(rungs.split())
    lost, errors = Timings(survey, table).judged(costs)
    assert lost.mean() < 0.05 and errors.std() < 0.1


@pytest.mark.parametrize("name", " ".join(MODELS).split())
def test_a_survey_starts_with_the_plan_that_the_host_chooses(name):
    (survey, _, table), rung, rng = load([name]), Rung(REPOSITORY / "kernels" / name), np.random.default_rng(5)
    host = attached(Device(rung, H100), Problem(*next(survey.problems(rung.folder.name, rng))))
    host.setup()
    first = survey.describe(host, next(survey.candidates(rung.folder.name, host, rng)))
    assert first == survey.describe(host, host.choose())
    assert set(first) < set(table.columns)


def test_a_fit_mends_a_spoilt_constant():
    survey, costs, table = load(["conv/hopper"])
    timings, spoilt = Timings(survey, table), replace(costs, exchange=10 * costs.exchange)
    assert timings.loss(timings.fit(spoilt)) < timings.loss(costs) < timings.loss(spoilt)
