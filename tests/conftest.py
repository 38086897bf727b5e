import os
import sys
import time
from fcntl import LOCK_EX, LOCK_SH, flock

import pytest
from support import REPOSITORY, gpu_absence
from threadpoolctl import threadpool_limits

sys.path.append(str(REPOSITORY))  # for scripts/

# Tests are small and run side by side; BLAS threads would only compete.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
threadpool_limits(1)


@pytest.fixture(scope="session")
def gpu_lock(tmp_path_factory, worker_id):
    """One file for all of a run's processes."""
    folder = tmp_path_factory.getbasetemp()
    return (folder if worker_id == "master" else folder.parent) / "gpu"


@pytest.fixture(autouse=True)
def turn_on_the_gpu(request):
    """A test marked `alone` times the GPU, so it waits for all others."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    is_alone, path = request.node.get_closest_marker("alone"), request.getfixturevalue("gpu_lock")
    if not is_alone and not path.exists():
        time.sleep(1)  # The first such test must start before any process keeps a context open.
    with path.open("a") as lock:
        flock(lock, LOCK_EX if is_alone else LOCK_SH)
        yield


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: not (item.get_closest_marker("gpu") and item.get_closest_marker("alone")))
    for item in items:
        if item.get_closest_marker("gpu") and gpu_absence():
            item.add_marker(pytest.mark.skip(reason=gpu_absence()))
        if item.get_closest_marker("opt_in") and "opt_in" not in config.getoption("markexpr"):
            item.add_marker(pytest.mark.skip(reason="opt-in: select it with -m opt_in"))
