"""Replays an archive of recordings on a GPU: plainly, under compute-sanitizer, and under Nsight Compute.

    on_card.py ARCHIVE FOLDER

It takes at most 40 seconds, and leaves raw results in FOLDER for compare.py. What did not fit in that time is absent.
"""

import contextlib
import functools
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from recordings import Recording, read_archive

SANITIZER = ["compute-sanitizer", "--print-limit", "0", "--show-backtrace", "no", "--report-api-errors", "no", "--tool"]
NCU = ["ncu", "--clock-control", "none", "--cache-control", "none", "--csv", "--page", "raw", "--print-units", "base"]
HARDWARE = [
    *(f"l1tex__t_{what}_pipe_lsu_mem_global_op_{op}.sum" for what in ("requests", "sectors") for op in ("ld", "st")),
    *(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in ("red", "atom")),
    *(f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared{op}.sum" for op in ("", "_op_ld", "_op_st")),
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
]
BY_INSTRUCTION = "memory_l1_wavefronts_shared,memory_l1_wavefronts_shared_ideal,memory_l2_theoretical_sectors_global"
# Each tool's command, its number of processes, and the second by which it must end. The counters of the hardware
# need the card to themselves, and kernels that may hang come last.
PHASES: list[dict[str, tuple[list[str], int, int]]] = [
    {
        "plain": ([], 2, 24),
        "memcheck": ([*SANITIZER, "memcheck", "--padding", "256", "--destroy-on-device-error", "kernel"], 3, 24),
        "racecheck": ([*SANITIZER, "racecheck"], 5, 24),
        "initcheck": ([*SANITIZER, "initcheck"], 2, 24),
        "synccheck": ([*SANITIZER, "synccheck"], 2, 24),
        "instructions": ([*NCU, "--metrics", BY_INSTRUCTION], 1, 25),
    },
    {"hardware": ([*NCU, "--metrics", ",".join(HARDWARE)], 1, 35)},
    {"may_hang": ([*SANITIZER, "synccheck"], 8, 40)},
]
MAX_DYNAMIC_SHARED_BYTES, SECONDS_TO_EXIT = 8, 2


def checked(reply: tuple[Any, ...]) -> Any:
    if int(reply[0]):
        raise RuntimeError(reply[0].name)
    return reply[1] if reply[1:] else None


@functools.cache
def loaded(cubin: Path) -> Any:
    from cuda.bindings import driver

    return checked(driver.cuModuleLoadData(cubin.read_bytes()))


def replay(recording: Recording, cubin: Path, symbol: str) -> list[bytes]:
    """The buffers afterwards, XORed with what they held before, so that those which did not change take no room."""
    from cuda.bindings import driver

    module = loaded(cubin)
    function = checked(driver.cuModuleGetFunction(module, symbol.encode()))
    checked(
        driver.cuFuncSetAttribute(function, driver.CUfunction_attribute(MAX_DYNAMIC_SHARED_BYTES), recording.shared)
    )
    variables: list[Any] = [
        driver.cuModuleGetGlobal(module, one.symbol.encode()) if one.symbol else (1,) for one in recording.buffers
    ]
    addresses = [
        int(checked(driver.cuMemAlloc(max(1, buffer.size))) if int(variable[0]) else variable[1])
        for buffer, variable in zip(recording.buffers, variables, strict=True)
    ]
    for address, buffer in zip(addresses, recording.buffers, strict=True):
        content = recording.relocated(buffer.content(), addresses)
        for start, stop in buffer.set_runs:
            checked(driver.cuMemcpyHtoD(address + start, content.ctypes.data + start, stop - start))
    values = [recording.relocated(argument, addresses) for argument in recording.arguments]
    pointers = np.array([value.ctypes.data for value in values], np.uint64)
    sizes = (*recording.grid, 1, 1)[:3] + (*recording.block, 1, 1)[:3]
    launch = function, *sizes, recording.shared, driver.CUstream(0), pointers.ctypes.data if values else 0
    checked(driver.cuLaunchCooperativeKernel(*launch) if recording.cooperative else driver.cuLaunchKernel(*launch, 0))
    checked(driver.cuCtxSynchronize())
    changes = []
    for address, buffer, variable in zip(addresses, recording.buffers, variables, strict=True):
        after = np.zeros(buffer.size, np.uint8)
        if os.environ["TOOL"] == "plain":
            checked(driver.cuMemcpyDtoH(after.ctypes.data, address, buffer.size))
            changes.append(zlib.compress(recording.relocated(after, addresses, back=True) ^ buffer.content(), 1))
        if int(variable[0]):
            checked(driver.cuMemFree(address))
    return changes


def work(folder: Path, deadline: float, numbers: list[int]) -> None:
    """One process of one tool. It ends at the first error, which may have spoilt the context."""
    from cuda.bindings import driver

    checked(driver.cuInit(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(0))))))
    for number in numbers:
        if time.time() > deadline:
            return
        recording, cubin, symbol = pickle.loads((folder / f"{number}.recording").read_bytes())
        print(f"\nSTART {number}", flush=True)
        changes = replay(recording, cubin, symbol)
        if changes:
            (folder / f"{number}.result").write_bytes(pickle.dumps(changes))
        print(f"\nDONE {number}", flush=True)


def run_tool(tool: str, command: list[str], folder: Path, deadline: float, numbers: list[int]) -> str:
    log = ""
    while numbers and time.time() < deadline - SECONDS_TO_EXIT:
        own = [sys.executable, __file__, "--work", folder, deadline - SECONDS_TO_EXIT, *numbers]
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            options: dict[str, Any] = {"stdout": output, "stderr": output, "env": os.environ | {"TOOL": tool}}
            process = subprocess.Popen([*command, *map(str, own)], start_new_session=True, **options)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.time())
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            output.seek(0)
            log += (text := output.read())
        started = re.findall(r"^START (\d+)", text, re.MULTILINE)
        numbers = numbers[len(started) :] if started else []
    return log


def assemble(folder: Path, number: int, ptx: str, recordings: dict[int, Recording]) -> None:
    """Kernels get their module's number in their names, so that the tools' reports tell them apart."""
    symbols, cubin = {one.symbol for one in recordings.values()}, folder / f"module{number}.cubin"
    for symbol in symbols:
        ptx = re.sub(rf"(\.entry\s+{re.escape(symbol)})\b", rf"\1_m{number}", ptx)
    cubin.with_suffix(".ptx").write_text(ptx)
    entries = ",".join(f"{symbol}_m{number}" for symbol in symbols)
    subprocess.run(
        ["ptxas", "-arch=sm_90", "-lineinfo", "-e", entries, cubin.with_suffix(".ptx"), "-o", cubin], check=False
    )
    for index, one in recordings.items():
        entry = one._replace(ptx=""), cubin, f"{one.symbol}_m{number}"
        (folder / f"{index}.recording").write_bytes(pickle.dumps(entry))


def main(archive: Path, out: Path, folder: Path) -> None:
    start, recordings = time.time(), read_archive(archive)
    modules: dict[str, dict[int, Recording]] = {}
    for index, recording in enumerate(recordings):
        modules.setdefault(recording.ptx, {})[index] = recording
    logs: dict[str, str] = {}
    with ThreadPoolExecutor(16) as pool:
        longest_first = sorted(enumerate(modules.items()), key=lambda entry: -len(entry[1][0]))
        list(pool.map(lambda entry: assemble(folder, entry[0], *entry[1]), longest_first))
        for phase in PHASES:
            print(f"{time.time() - start:.0f} s: {', '.join(phase)}", flush=True)
            jobs = []
            for tool, (command, processes, end) in phase.items():
                numbers = [index for index, one in enumerate(recordings) if tool in one.tools]
                for part in range(processes):
                    jobs.append(
                        (tool, pool.submit(run_tool, tool, command, folder, start + end, numbers[part::processes]))
                    )
            for tool, job in jobs:
                logs[tool] = logs.get(tool, "") + job.result()
            (out / "logs.z").write_bytes(zlib.compress(pickle.dumps(logs)))
            results = {int(path.stem): pickle.loads(path.read_bytes()) for path in folder.glob("*.result")}
            (folder / "results").write_bytes(pickle.dumps(results))
            subprocess.run(["split", "-b", "15M", folder / "results", out / "results."], check=True)
    for tool, log in logs.items():
        wanted = sum(tool in one.tools for one in recordings)
        print(f"{tool}: {log.count('DONE ')} of {wanted} done", log[-300:] * (log.count("DONE ") < wanted / 2))


if __name__ == "__main__":
    if sys.argv[1] == "--work":
        work(Path(sys.argv[2]), float(sys.argv[3]), list(map(int, sys.argv[4:])))
    else:
        os.environ["PATH"] += os.pathsep + str(Path(shutil.which("nvcc") or "").resolve().parent)
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
