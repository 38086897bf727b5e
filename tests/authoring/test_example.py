import pytest
from support import REPOSITORY, assert_correct, quick_config

from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import find_case
from kernel_ladder.workload.oracle import Oracle

SOFTMAX = REPOSITORY / "examples" / "softmax"
# Rows that start anywhere in a cache line, and one for each way in which one_read.cu holds a row.
COLUMNS = (1, 33, 771, 5001, 20001, 50257, 150001)


@pytest.mark.parametrize(
    "name",
    [
        "cpu",
        "torch_eager",
        *(
            pytest.param(name, marks=pytest.mark.gpu)
            for name in ("naive", "triton_online", "one_read", "torch_compiled")
        ),
    ],
)
def test_the_tutorials_variants_are_right(name):
    config = quick_config()
    cases = [find_case(config, SOFTMAX).changed({"rows": 9, "columns": columns}) for columns in COLUMNS]
    assert_correct(find_variant(config, SOFTMAX, name), [Oracle(case, config) for case in cases])
