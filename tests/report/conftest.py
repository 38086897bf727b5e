"""One report with every kind of result, for the tests of its page, its plots and its PDF."""

import pytest
from sample_records import (
    CPU,
    EMULATOR,
    MARKUP,
    checked,
    ladder,
    profile,
    record,
    result,
    save_run,
    shape,
    sweep,
    timing,
    untimed,
)
from support import run_cli

LONG_COMMENT = "// " + "A comment that is far wider than a phone. " * 4
SPANS = [(1, "upload", 0, 1), (1, "kernel", 1, 2), (2, "upload", 1, 2), (2, "kernel", 2, 3), (1, "download", 2, 3)]


def a_ladder_that_teaches():
    records = {each.variant: each for each in ladder()}
    records["shared_memory"].sources["kernels/include/tile.cuh"] = f"{LONG_COMMENT}\n__global__ void tiled() {{}}\n"
    records["shared_memory"].results[0].declined = ["m=1: needs whole tiles"]
    spans = [dict(zip(("stream", "kind", "start_ms", "end_ms"), span, strict=True), name="x") for span in SPANS]
    records["streams"].results[0].timeline = spans
    records["streams"].results[0].end_to_end = timing(4.25)
    return list(records.values())


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    curve = [{"round": epoch, "accuracy": 0.9 + epoch / 100} for epoch in (1, 2, 3)]
    every_column = {"score": {"accuracy": 0.93}, "preparation": timing(0.123), "limit_ms": 1e-6, "unit": "epoch"}
    widest = result(
        0.999, "sgd", transfer_ms=0.123, curve=curve, constants_ms=0.456, memory_bytes=10**8, **every_column
    )
    own = result(1.0, flops=None, flags=["few samples: 2"])
    records = [
        *a_ladder_that_teaches(),
        record("fused_tensor_core", widest, workload="mlp"),
        record(
            "mine",
            own,
            workload="softmax",
            device=CPU,
            sources={"mine.c": "void solve(int handed_in) {}"},
            config={"kernel_dirs": ["mine"]},
        ),
        record("reference", result(3.0, flops=None), workload="softmax", device=CPU, peer=True),
        record(MARKUP, result(30.0, flags=["throttled: power cap"]), idea=MARKUP, sources={MARKUP: MARKUP}, rung=5),
        record("crashes", untimed("failed", f"/srv/jo/kernel.cu(3): error\n{MARKUP}{'x' * 300}")),
        record("emulated", checked(), device=EMULATOR),
        record("hopper", untimed("skipped", "needs capability 9.0"), device=""),
    ]
    sweeps = [sweep("cpu", {10: 1.0, 100: 10.0}, device=CPU), sweep("naive", {10: 4.0, 100: 4.0})]
    for point in sweeps[1].results:
        point.memory_bytes = 2**20 * point.sweep["value"]
    shapes = [record("naive", shape(1.0, 1), shape(8.0, 2)), record("torch", shape(4.0, 1), shape(2.0, 2), peer=True)]
    loop = {"file": "kernel.c", "line": 7, "source": "for (k)", "vectorised": False, "reason": "a sum"}
    profiles = [profile("naive", loops=[loop]), profile("shared_memory"), profile("streams", source_sha256="0")]
    folder = tmp_path_factory.mktemp("run")
    (folder / "mine/softmax").mkdir(parents=True)
    (folder / "mine/softmax/workload.py").write_text('class Softmax:\n    """Rows as <b>odds</b>. More."""\n\n1 / 0\n')
    save_run(folder / "results", records, sweeps, profiles, shapes)
    done = run_cli("report", "--pdf", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    return folder / "results/report"
