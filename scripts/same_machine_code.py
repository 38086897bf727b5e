"""Lists the CUDA rungs whose machine code or launches differ from those at a git revision. Needs nvcc, and no GPU.

    python -m scripts.same_machine_code REVISION [LADDER or LADDER/RUNG ...] [--card h100] [--shapes]

Each rung's host side is run on each case of its workload, so the builds that it makes for a shape are compared too.
Kernels and buffers may be renamed. Builds are kept in results/.cache. Exits 1 if any rung differs.
"""

import argparse
import hashlib
import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

import kernel_ladder as kl
from scripts.stand_in import (
    A100,
    H100,
    REPOSITORY,
    T4,
    Buffer,
    Build,
    Card,
    Device,
    Kernel,
    Problem,
    Rung,
    attached,
    compile_all,
)

CARDS = {"t4": T4, "a100": A100, "h100": H100}


class Trace(NamedTuple):
    """What a rung did on one problem."""

    builds: set[Build]
    log: list[tuple]


@contextmanager
def importing_from(root: Path) -> Iterator[None]:
    """Within the block, `kernels` is the folder of that name under `root`."""

    def set_aside() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "kernels"}

    before = set_aside()
    sys.path.insert(0, str(root))
    try:
        yield
    finally:
        sys.path.remove(str(root))
        set_aside()
        sys.modules.update(before)


def blank_dataset(workload: kl.Workload, name: str | None = None) -> SimpleNamespace:
    """Of MNIST's size. No host side looks at the pixels."""
    pixels, labels = np.zeros((60_000, 784), np.uint8), np.zeros(60_000, np.int32)
    tests = {"test_x": pixels[:10_000], "test_y": labels[:10_000]}
    return SimpleNamespace(train_x=pixels, train_y=labels, **tests, height=28, width=28, classes=10, sha256="")


def problems(ladder: str, with_shapes: bool) -> Iterator[tuple[str, Problem]]:
    module = import_module(f"kernels.{ladder}.workload")
    kind = getattr(module, ladder.title().replace("_", ""))
    blank = type(kind.__name__, (kind,), {"load_dataset": blank_dataset})
    for name, fields in {**kind.cases, **(kind.shapes if with_shapes else {})}.items():
        workload = blank(**fields)
        inputs = workload.inputs(workload.rng(0))
        layout = {name: (np.shape(array), np.asarray(array).dtype.name) for name, array in inputs.items()}
        constants = {name: inputs[name] for name in workload.constants}
        yield name, Problem(workload.variant_shape(), layout, workload.output_layout(), constants)


def trace(rung: Rung, card: Card, problem: Problem) -> Trace:
    device = Device(rung, card)
    host = attached(device, problem)
    try:
        host.setup()
    except kl.Unsupported:
        return Trace(set(), [])
    for _, packed in sorted(host.pack_constants(problem.constants).items()):
        device.note("constant", hashlib.sha256(packed.tobytes()).digest())
    for stage in (host.prepare_constants, host.prepare, host.compute, host.end_to_end):
        stage()
    return Trace(device.builds, device.log)


def cuda_rungs(root: Path, card: Card, wanted: list[str]) -> dict[str, Rung]:
    rungs = (Rung(path.parent) for path in sorted(root.glob("kernels/*/*/variant.toml")))
    return {
        rung.name: rung
        for rung in rungs
        if rung.keys["backend"] == "cuda" and rung.architecture(card)
        if not wanted or rung.name in wanted or rung.ladder in wanted
    }


@cache
def machine_code(build: Build) -> dict[str, bytes]:
    """By kernel, a hash of its instructions, its tables of constants and the size of its static shared memory."""
    sections = {section.name: section for section in ELFFile(io.BytesIO(build.cubin.read_bytes())).iter_sections()}
    tables = b"".join(section.data() for name, section in sections.items() if name.startswith(".nv.constant3"))
    found = {}
    for kernel in (name.removeprefix(".text.") for name in sections if name.startswith(".text.")):
        own = (sections.get(f"{prefix}.{kernel}") for prefix in (".text", ".nv.constant2", ".nv.shared"))
        found[kernel] = hashlib.sha256(repr([tables, *(one and one.data() for one in own)]).encode()).digest()
    return found


def launched_code(kernel: Kernel) -> Any:
    """A kernel with a mangled name stands for all of its build."""
    code = machine_code(kernel.build)
    return code.get(kernel.name) or tuple(sorted(code.values()))


def nameless(value: Any) -> Any:
    if isinstance(value, Kernel):
        return "launch"
    return (value.address, value.nbytes, value.dtype) if isinstance(value, Buffer) else value


def differences(old: Trace, new: Trace) -> Iterator[str]:
    old_kernels, new_kernels = ({event[1] for event in one.log if isinstance(event[1], Kernel)} for one in (old, new))
    code = {kernel: launched_code(kernel) for kernel in old_kernels | new_kernels}
    changed = {kernel.name for kernel in new_kernels if code[kernel] not in map(code.get, old_kernels)}
    if changed:
        yield f"the code of {', '.join(sorted(changed))}"

    def launches(one: Trace) -> list[tuple]:
        return [(None if changed else code.get(event[1]), *map(nameless, event)) for event in one.log]

    if launches(old) != launches(new):
        yield "the launches"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision")
    parser.add_argument("rungs", nargs="*", help="by default, all")
    parser.add_argument("--card", choices=CARDS, default="h100")
    parser.add_argument("--shapes", action="store_true", help="also the points of each workload's `shapes` target")
    options = parser.parse_args()
    card, differing = CARDS[options.card], 0
    archive = subprocess.run(["git", "archive", options.revision, "kernels"], cwd=REPOSITORY, stdout=subprocess.PIPE)
    if archive.returncode:
        return 2
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        old, new = (cuda_rungs(root, card, options.rungs) for root in (Path(folder), REPOSITORY))
        if not old | new:
            parser.error(f"no CUDA rung for this card is among: {', '.join(options.rungs)}")
        with importing_from(REPOSITORY):
            ladders = {new[name].ladder for name in old.keys() & new.keys()}
            cases = {ladder: dict(problems(ladder, options.shapes)) for ladder in ladders}
        for name in sorted(old | new):
            found = [f"it is {'new' if name in new else 'gone'}"]
            if name in old and name in new:
                found = compare(old[name], new[name], card, cases[new[name].ladder])
            print(f"{name}: {'DIFFERS: ' + '; '.join(found) if found else 'same'}", flush=True)
            differing += bool(found)
    print(f"{differing} of {len(old | new)} rungs differ from {options.revision} on the {options.card}.")
    return int(differing > 0)


def compare(old: Rung, new: Rung, card: Card, cases: dict[str, Problem]) -> list[str]:
    """Each way in which they differ, with the cases that show it."""
    traces = []
    for rung in (old, new):
        with importing_from(rung.kernels.parent):
            traces.append([trace(rung, card, problem) for problem in cases.values()])
    compile_all(build for side in traces for one in side for build in one.builds)
    found: dict[str, list[str]] = {}
    for case, before, after in zip(cases, *traces, strict=True):
        for difference in differences(before, after):
            found.setdefault(difference, []).append(case)
    return [f"{difference} on {', '.join(names)}" for difference, names in found.items()]


if __name__ == "__main__":
    sys.exit(main())
