"""Made-up records, for tests of what reads them."""

import json
from dataclasses import replace

from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.statistics import Timing

CPU, GPU, EMULATOR = "Sample CPU", "Sample GPU", "Sample FPGA emulator"
MARKUP = "<img src=x id=injected>$_{x$"
FACTS = {
    CPU: {"kind": "cpu", "cores": 4, "threads": 1, "ceilings": {"copy_gb_s": 20.0, "fp32_gflops": 100.0}},
    GPU: {
        "kind": "gpu",
        "memory_bytes": 2**34,
        "compiler": "nvcc 13.0",
        "timer_floor_ms": 0.002,
        "limits": {"gb_s": 1000.0, "cache_bytes": 2**20, "gflops": {"fp32": 2e4, "fp16": 2e5}},
        "ceilings": {"copy_gb_s": 900.0, "fp32_gflops": 1.8e4, "fp16_gflops": 1e4},
    },
    EMULATOR: {"kind": "emulator"},
}


def timing(ms, spread=0.005):
    return Timing(ms, ms * (1 - spread), ms * (1 + spread), [ms] * 7)


def result(ms, case="square", spread=0.005, transfer_ms=0.0, **changes):
    timed = Result(
        case,
        {"batch": 1, "m": 64, "n": 64, "k": 64},
        sizes={"m": 64, "n": 64, "k": 64},
        kernel=timing(ms, spread),
        compute=timing(ms, spread),
        transfer=timing(transfer_ms),
        end_to_end=timing(ms + transfer_ms),
        error=1e-7,
        flops=1e9,
        bytes=1e7,
    )
    return replace(timed, **changes)


def disturbed(ms, **changes):
    return result(ms, disturbed="2 cores were busy", flags=["disturbed: 2 cores were busy"], **changes)


def shape(ms, m):
    return result(ms, f"{m}x64x64", parameters={"m": m}, sizes={"m": m})


def untimed(status, reason, case="square"):
    return Result(case, {"batch": 1, "m": 64, "n": 64, "k": 64}, status, reason)


def checked(case="square"):
    return replace(untimed("checked", "", case), error=1e-7)


def record(variant, *results, device=GPU, rung=20, **changes):
    """A result may be given as its milliseconds."""
    results = [each if isinstance(each, Result) else result(each) for each in results]
    made = Record(
        workload="gemm",
        variant=variant,
        backend="c" if device == CPU else "cuda",
        precision="fp32",
        peer=False,
        rung=rung,
        idea=f"The idea of {variant}.",
        created="2026-01-02T03:04:05+00:00",
        source_sha256="5" * 64,
        sources={f"kernels/gemm/{variant}/kernel.cu": f"// The kernel of {variant}.\nint less = 1 < 2;\n"},
        environment={"python": "3.11.7"},
        config={"seed": 0, "dataset": "mnist"},
        devices={device: FACTS[device]} if device else {},
        results=[replace(each, device=device, device_kind=FACTS[device]["kind"] if device else "") for each in results],
    )
    return replace(made, **changes)


def sweep(variant, times, parameter="m", **changes):
    """`times` maps each swept value to its milliseconds."""
    points = [
        result(
            ms,
            f"size[{parameter}={value}]",
            parameters={parameter: value},
            sweep={"name": "size", "parameter": parameter, "value": value},
        )
        for value, ms in times.items()
    ]
    return record(variant, *points, **changes)


def ladder():
    """A small run with a baseline, a rung that loses, peers in two precisions and an emulator."""
    return [
        record("cpu", 1000.0, device=CPU, rung=10),
        record("naive", result(10.0, transfer_ms=2.0, limit_ms=0.05)),
        record("shared_memory", result(2.0, transfer_ms=2.0, limit_ms=0.05), rung=30),
        record("streams", result(4.0, transfer_ms=1.0, limit_ms=0.05), rung=40),
        record("tensor_core", result(0.5, transfer_ms=5.0, error=1e-3), rung=50, precision="fp16"),
        record("fpga", 0.01, device=EMULATOR, rung=80, backend="fpga"),
        record("numpy", 20.0, device=CPU, rung=100, peer=True, backend="numpy"),
        record("torch", result(1.0, transfer_ms=1.0), rung=101, peer=True, backend="torch"),
        record("torch_fp16", result(0.05, transfer_ms=1.0), rung=102, peer=True, backend="torch", precision="fp16"),
    ]


def profile(variant, **changes):
    kernel = {"name": "multiply", "launches": 1, "time_ms": 2.0, "registers": 40, "spill_bytes": 0, "occupancy": 0.5}
    kernel |= {"memory_share": 0.81, "compute_share": None, "verdict": "bound by memory"}
    found = {"format_version": 1, "workload": "gemm", "variant": variant, "case": "square", "device": GPU}
    return found | {"source_sha256": "5" * 64, "kernels": [kernel], "sanitizer": {"memcheck": "0 errors"}} | changes


def save_run(folder, records, sweeps=(), profiles=(), shapes=()):
    for root, group in ((folder, records), (folder / "sweeps", sweeps), (folder / "shapes", shapes)):
        for each in group:
            each.save(root / each.workload / f"{each.variant}.json")
    for each in profiles:
        path = folder / "profiles" / each["workload"] / f"{each['variant']}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(each))
    return folder
