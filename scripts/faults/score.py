"""Score the checks on faults from public bug reports: python scripts/faults/score.py [PART OF A FILE'S NAME ...]

Each file in kernels/ is a right kernel while FAULT is 0. With FAULT = N it has the bug that its comment `Fault N`
describes and links to. The kernels are model-written, after those reports. CUDA needs nvcc, and Triton its package.
"""

import ctypes
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import workloads

import kernel_ladder as kl

KERNELS = Path(__file__).with_name("kernels")


def verdict(harness: kl.Harness, kernel: Path, fault: int, folder: Path) -> tuple[str, str]:
    """Whether the checks pass or reject the kernel with this fault, and why."""
    mark = "#" if kernel.suffix == ".py" else "//"
    keys, code = re.fullmatch(rf"((?:{mark} .*\n)*)((?s:.*))", kernel.read_text()).groups()
    variant = folder / f"{kernel.stem}_{fault}{kernel.suffix}"
    variant.write_text(f"{keys}{mark} [defines]\n{mark} FAULT = {fault}\n{code}")
    try:
        harness.check(variant)
    except kl.Unsupported as reason:
        return "skipped", str(reason)
    except AssertionError as reason:
        return "rejected", str(reason)
    return "passed", ""


def tensor(array: np.ndarray) -> torch.Tensor:
    """Also for the types of ml_dtypes, which PyTorch does not take from NumPy."""
    return torch.frombuffer(bytearray(array.tobytes()), dtype=getattr(torch, array.dtype.name)).reshape(array.shape)


def run_plainly(kernel: Path, fault: int, names: dict, folder: Path) -> dict:
    """Call `solve` once, with no harness. Return what it returned, over the arrays that it could write."""
    source = kernel.read_text()
    parameters = re.findall(r"(\w+)[,)]", re.search(r"solve\(.*", source)[0])
    if kernel.suffix == ".c":
        library = folder / f"{kernel.stem}_{fault}.so"
        build = ["cc", "-O2", "-fopenmp", "-shared", "-fPIC", f"-DFAULT={fault}", kernel, "-o", library, "-lm"]
        subprocess.run(build, check=True)
        as_c = {int: ctypes.c_int, float: ctypes.c_float, np.ndarray: lambda array: array.ctypes}
        ctypes.CDLL(str(library)).solve(*(as_c[type(names[name])](names[name]) for name in parameters))
        return names
    wrap = torch.from_numpy if '"torch"' in source else np.asarray
    arguments = {name: wrap(value) if isinstance(value, np.ndarray) else value for name, value in names.items()}
    result = runpy.run_path(str(kernel))["solve"](*((arguments | {"FAULT": fault})[name] for name in parameters))
    if result is None:
        return names
    return result if isinstance(result, dict) else {"output": np.asarray(result)}


def assert_close_rejects(workload: kl.Workload, kernel: Path, fault: int, folder: Path) -> bool:
    """The usual test: the case's own inputs, the float64 reference rounded, and PyTorch's default tolerances."""
    inputs = workload.inputs(np.random.default_rng(0))
    dtype = next((value.dtype for value in inputs.values() if np.ndim(value) and value.dtype.kind != "i"), None)
    wrap = torch.from_numpy if workload.reference_backend == "torch" else np.asarray
    wide = {name: np.asarray(value) for name, value in inputs.items()}
    answer = workload.reference(
        **{name: wrap(x if x.dtype.kind == "i" else x.astype(float)) for name, x in wide.items()}
    )
    expected = {name: np.asarray(x) for name, x in (answer if isinstance(answer, dict) else {"output": answer}).items()}
    expected = {name: x.astype(dtype) if x.dtype == float else x for name, x in expected.items()}
    blank = {name: np.zeros_like(x) for name, x in expected.items()}
    outputs = run_plainly(kernel, fault, vars(workload) | blank | inputs, folder)
    try:
        for name, right in expected.items():
            torch.testing.assert_close(tensor(outputs[name]), tensor(right))
    except AssertionError:
        return True
    return False


def main() -> None:
    np.seterr(all="ignore")
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kernel in sorted(KERNELS.glob("*.*")):
            if not any(part in kernel.name for part in sys.argv[1:] or [""]):
                continue
            workload = getattr(workloads, kernel.stem.title().replace("_", ""))()
            faults = {0: "the right twin"} | {
                int(number): text for number, text in re.findall(r"Fault (\d+): (.*)\. https", kernel.read_text())
            }
            on_cpu = kernel.suffix != ".cu" and "triton" not in kernel.read_text()
            with kl.Harness(workload, config={"exclusive": False, "cache_dir": str(folder / "cache")}) as harness:
                for fault, text in faults.items():
                    status, reason = verdict(harness, kernel, fault, folder)
                    usual = assert_close_rejects(workload, kernel, fault, folder) if on_cpu else None
                    rows.append((bool(fault), status, usual))
                    plain = {True: "rejected", False: "passed", None: "not run"}[usual]
                    print(f"{kernel.name:22}{status:10}assert_close: {plain:10}{text}", flush=True)
                    if reason:
                        print(f"    {reason.splitlines()[0][:300]}")
    for faulty, kind in ((True, "faults"), (False, "right twins")):
        statuses = [status for is_fault, status, _ in rows if is_fault == faulty]
        both = [(status, usual) for is_fault, status, usual in rows if is_fault == faulty and usual is not None]
        print(
            f"{len(statuses)} {kind}: {statuses.count('rejected')} rejected, {statuses.count('skipped')} skipped. "
            f"Of the {len(both)} for the CPU, {sum(status == 'rejected' for status, _ in both)} are rejected, "
            f"and {sum(usual for _, usual in both)} by assert_close."
        )


if __name__ == "__main__":
    main()
