import io
import os
import pty

import snakemake_logger_plugin_kernel_ladder as progress


def halfway(monkeypatch):
    """Two builds side by side took 4 s, one timed job took 60 s, and another has run for 5 s."""
    clock = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    run = progress.Progress({"build": 3, "benchmark": 3})
    run.start(1, "build", {"variant": "gemm/cpu"}, 1)
    run.start(2, "build", {"variant": "gemm/naive"}, 1)
    clock[0] = 4
    run.finish(1)
    run.finish(2)
    run.start(3, "benchmark", {"variant": "gemm/cpu", "key": "0123"}, 2)
    clock[0] = 64
    run.finish(3)
    run.start(4, "benchmark", {"variant": "gemm/naive", "key": "4567"}, 2)
    clock[0] = 69
    return run, clock


def test_a_terminal_gets_a_bar_with_the_count_the_job_and_the_time_left(monkeypatch):
    run, _ = halfway(monkeypatch)
    assert run.seconds_left == 2 + 2 * 60
    screen, device = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(device, "w") as terminal:
        for name, value in {"COLUMNS": "120", "TERM": "xterm", "NO_COLOR": "1"}.items():
            monkeypatch.setenv(name, value)
        progress.ProgressDisplay(terminal).show(run)
        text = b""
        while b"\x1b[A" not in text:
            text += shown.read(200)
    assert f"\n{'━' * 10} 3 of 6 jobs, about 2 min left: benchmark gemm/naive (5 s)\x1b[A" in text.decode()


def test_a_file_gets_a_plain_line_now_and_then(monkeypatch):
    run, clock = halfway(monkeypatch)
    lines = progress.ProgressDisplay(file := io.StringIO())
    for clock[0] in range(69, 80):
        lines.show(run)
    assert file.getvalue().splitlines() == [
        f"3 of 6 jobs, about 2 min left: benchmark gemm/naive ({seconds} s)" for seconds in (5, 15)
    ]
