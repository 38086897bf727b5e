import os
import sys
import time
from fcntl import LOCK_EX, LOCK_SH, LOCK_UN, flock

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
    with ((folder if worker_id == "master" else folder.parent) / "gpu").open("a") as lock:
        yield lock


@pytest.fixture(autouse=True)
def turn_on_the_gpu(request):
    """The tests marked `alone` time the GPU. They come first and in a row, before any process keeps a context open."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    lock, alone = request.getfixturevalue("gpu_lock"), list(filter(is_alone, request.session.items))
    if alone and not is_alone(request.node) and not os.fstat(lock.fileno()).st_size:
        time.sleep(2)  # for the first of them to start
    flock(lock, LOCK_EX if is_alone(request.node) else LOCK_SH)
    print("begun", file=lock, flush=True)
    yield
    if request.node not in alone[:-1]:
        flock(lock, LOCK_UN)


def is_alone(item):
    return bool(item.get_closest_marker("gpu") and item.get_closest_marker("alone"))


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: not is_alone(item))
    for item in items:
        if item.get_closest_marker("gpu") and gpu_absence():
            item.add_marker(pytest.mark.skip(reason=gpu_absence()))
        if item.get_closest_marker("opt_in") and "opt_in" not in config.getoption("markexpr"):
            item.add_marker(pytest.mark.skip(reason="opt-in: select it with -m opt_in"))
