import os
import sys

import pytest
from support import REPOSITORY, gpu_absence
from threadpoolctl import threadpool_limits

sys.path.append(str(REPOSITORY))  # for the ladders' own modules, as kernels.<workload>...
# Tests are small and run side by side; BLAS threads would only compete.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
threadpool_limits(1)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("gpu") and gpu_absence():
            item.add_marker(pytest.mark.skip(reason=gpu_absence()))
        if item.get_closest_marker("opt_in") and "opt_in" not in config.getoption("markexpr"):
            item.add_marker(pytest.mark.skip(reason="opt-in: select it with -m opt_in"))
