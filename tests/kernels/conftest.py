import pytest


@pytest.fixture(autouse=True)
def idle_threads_sleep(monkeypatch):
    """Tests run side by side, where a thread that spins at each barrier turns seconds into minutes."""
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
