"""Replays an archive of recordings on an H100: plainly, under compute-sanitizer, and under Nsight Compute.

    on_card.py assemble ARCHIVE BUNDLE    # needs no GPU
    on_card.py run BUNDLE RESULTS

A run takes four cores and under a minute, and RESULTS is for compare.py. What did not fit in that time is absent.
"""

import contextlib
import functools
import lzma
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from collections import defaultdict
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
# By the second at which they must end: each tool's command, and its number of processes. The counters of the hardware
# need the card to themselves, and kernels that may hang come last.
PHASES: dict[int, dict[str, tuple[list[str], int]]] = {
    30: {
        "synccheck": ([*SANITIZER, "synccheck"], 1),
        "instructions": ([*NCU, "--metrics", BY_INSTRUCTION], 1),
        "plain": ([], 1),
        "initcheck": ([*SANITIZER, "initcheck"], 1),
        "memcheck": ([*SANITIZER, "memcheck", "--padding", "256", "--destroy-on-device-error", "kernel"], 1),
        "racecheck": ([*SANITIZER, "racecheck"], 3),
    },
    53: {"hardware": ([*NCU, "--metrics", ",".join(HARDWARE)], 1)},
    57: {"may_hang": ([*SANITIZER, "synccheck"], 4)},
}
CORES = 4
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
        own = [sys.executable, __file__, "work", folder, deadline - SECONDS_TO_EXIT, *numbers]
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


def assembled(ptx: str, symbols: set[str], suffix: str, folder: Path) -> bytes:
    """The kernels' names get `suffix`, so that the tools' reports tell those of different modules apart."""
    for symbol in symbols:
        ptx = re.sub(rf"(\.entry\s+{re.escape(symbol)})\b", rf"\1{suffix}", ptx)
    (folder / "module.ptx").write_text(ptx)
    entries = ",".join(symbol + suffix for symbol in symbols)
    subprocess.run(["ptxas", "-arch=sm_90", "-e", entries, "module.ptx", "-o", "module.cubin"], cwd=folder, check=True)
    return (folder / "module.cubin").read_bytes()


def assemble(archive: Path, bundle: Path, folder: Path) -> None:
    recordings, modules = read_archive(archive), {}
    for number, ptx in enumerate(dict.fromkeys(one.ptx for one in recordings)):
        symbols, suffix = {one.symbol for one in recordings if one.ptx == ptx}, f"_m{number}"
        modules[ptx] = suffix, assembled(ptx, symbols, suffix, folder)
    bundle.write_bytes(lzma.compress(pickle.dumps([(one._replace(ptx=""), *modules[one.ptx]) for one in recordings])))


def run(bundle: Path, results: Path, folder: Path) -> None:
    start, wanted, logs = time.time(), defaultdict(list), defaultdict[str, str](str)
    for number, (recording, suffix, image) in enumerate(pickle.loads(lzma.decompress(bundle.read_bytes()))):
        if not (cubin := folder / f"{suffix}.cubin").exists():
            cubin.write_bytes(image)
        (folder / f"{number}.recording").write_bytes(pickle.dumps((recording, cubin, recording.symbol + suffix)))
        for tool in recording.tools:
            wanted[tool].append(number)
    with ThreadPoolExecutor(CORES) as pool:
        for end, phase in PHASES.items():
            jobs = [
                (tool, pool.submit(run_tool, tool, command, folder, start + end, wanted[tool][part::processes]))
                for tool, (command, processes) in phase.items()
                for part in range(processes)
            ]
            for tool, job in jobs:
                logs[tool] += job.result()
                print(f"{time.time() - start:.0f} s: {tool}, {logs[tool].count('DONE ')} of {len(wanted[tool])}")
            answers = {int(path.stem): pickle.loads(path.read_bytes()) for path in folder.glob("*.result")}
            results.write_bytes(zlib.compress(pickle.dumps((logs, answers)), 1))


if __name__ == "__main__":
    if sys.argv[1] == "work":
        work(Path(sys.argv[2]), float(sys.argv[3]), list(map(int, sys.argv[4:])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            {"assemble": assemble, "run": run}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), Path(scratch))
