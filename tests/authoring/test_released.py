"""The folders in released/ are as version ce52689 took them from users. They must never be edited."""

from pathlib import Path

import pytest
from support import assert_correct, make_oracle, quick_config

from kernel_ladder.variant.finding import list_variants

SMALL = {
    "mlp": {"case": "celsius", "epochs": 2},
    "normalize": {"count": 1000},
    "gemm": {"m": 5, "n": 7, "k": 9},
    "cnn": {"count": 2},
    "conv": {"channels": 2, "filter_count": 3, "size": 8},
}
RELEASED = Path(__file__).with_name("released")
SPECS = [spec for spec in list_variants(quick_config(kernel_dirs=[str(RELEASED)])) if spec.folder.parent == RELEASED]


def test_every_released_folder_is_found():
    assert sorted(spec.folder for spec in SPECS) == sorted(RELEASED.iterdir())


@pytest.mark.parametrize(
    "spec", [pytest.param(spec, id=spec.name, marks=[pytest.mark.gpu] * (spec.backend == "cuda")) for spec in SPECS]
)
def test_a_released_folder_works_unchanged(spec):
    assert_correct(spec, [make_oracle(spec.workload, **SMALL[spec.workload])])
