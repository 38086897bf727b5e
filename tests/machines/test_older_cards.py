"""The code that older cards would get, run on the card at hand."""

import pytest
from support import quick_config

from kernel_ladder.backends.cuda.cards import first_capability
from kernel_ladder.backends.cuda.nvcc import dotted, parse_version
from kernel_ladder.measure.checks import check_small_shapes
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.worker import Worker
from kernel_ladder.variant.finding import list_variants
from kernel_ladder.workload.cases import list_cases
from kernel_ladder.workload.oracle import Oracle

CLAIMS = [
    pytest.param(spec, card, id=f"{spec.workload}-{spec.name}-{dotted(card)}")
    for spec in list_variants(quick_config())
    for card in ((7, 5), (8, 0))
    if spec.backend == "cuda" and parse_version(spec.capability) <= card
]


@pytest.mark.gpu
@pytest.mark.opt_in
@pytest.mark.parametrize(("spec", "card"), CLAIMS)
def test_is_right_on_its_check_shapes_when_built_for_an_older_card(spec, card):
    if first_capability() <= card:
        pytest.skip("this card is no newer")
    with Worker(spec, quick_config(build_capability=dotted(card))) as worker:
        assert worker.open().name.endswith(f"(built for {dotted(card)})")
        worker.build({})
        # A rung for one kind of shape may decline all of the first case's.
        for case in list_cases(quick_config(), spec.workload):
            outcomes = {}
            result = Result(case.name, {})
            check_small_shapes(worker, Oracle(case, quick_config()), result, outcomes)
            declined = result.declined
            print(f"Declined in {case.name}:", declined)
            if len(declined) < len(outcomes):
                return
    pytest.fail("it declined every check shape")
