"""The zip file that Gradescope builds its container from, and the memory that grading needs there."""

import io
import math
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from kernel_ladder.backends import PYTHON_BACKENDS
from kernel_ladder.config import Config
from kernel_ladder.grading.archives import is_content
from kernel_ladder.grading.assignment import ASSIGNMENT_FILE, Assignment, Faster, rival_of
from kernel_ladder.grading.gradescope import not_graded
from kernel_ladder.grading.outputs import Outputs
from kernel_ladder.grading.rules import rung_files
from kernel_ladder.paths import KERNELS, PACKAGE, ROOT
from kernel_ladder.reads import imported_modules
from kernel_ladder.variant.finding import find_variant, list_variants, read_variant
from kernel_ladder.variant.spec import VariantSpec, host_files
from kernel_ladder.workload import stated
from kernel_ladder.workload.oracle import Oracle

AUTOGRADER = "autograder.zip"
# Gradescope's default container also has half a core. Its time can be raised to 40 minutes.
CONTAINER_MB, USUAL_MINUTES, MOST_MINUTES = 768, 10, 40
BASE_MB = 300  # for the grader, a worker and a compiler, with no case
BYTES_AN_ELEMENT = 32  # of the inputs, where a workload states no need
# Dependencies that only reports and the pipeline have, and those for datasets of other formats than MNIST's.
NOT_FOR_GRADING = {"snakemake", "matplotlib", "seaborn", "pandas", "scipy", "h5py"}
FOR_DATASETS = {"pillow", "pyarrow", "requests"}
PACKAGES = {
    "cuda": ["cuda-bindings"],
    "torch": ["cuda-bindings", "torch"],
    "torch_cpu": ["torch"],
    "jax": ["cuda-bindings", "jax[cuda13]"],
    "jax_cpu": ["jax"],
    "cupy": ["cuda-bindings", "cupy-cuda13x"],
}
# The base image's Python may be too old, so uv fetches one, to a place that every user can read.
SETUP = """\
#!/usr/bin/env bash
set -euo pipefail
apt-get update
apt-get install -y --no-install-recommends build-essential bubblewrap python3-venv
export UV_PYTHON_INSTALL_DIR=/autograder/python UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
python3 -m venv /autograder/uv
/autograder/uv/bin/pip install uv
/autograder/uv/bin/uv venv --python 3.12 /autograder/venv
/autograder/uv/bin/uv pip install --python /autograder/venv -r /autograder/source/requirements.txt
"""
# PyCUDA builds only on an image for a GPU, and only a GPU needs it. The emulator needs nvcc alone.
SETUP_CUDA = """\
if command -v nvcc; then package=pycuda; else package={nvcc}; fi
/autograder/uv/bin/uv pip install --python /autograder/venv "$package"
"""
RUN = """\
#!/usr/bin/env bash
cd "$(dirname "$0")"
mkdir -p results
# This stands if the grader is ended before it can say more.
cp source/unfinished.json results/results.json
# Where bubblewrap cannot start, the submission runs as a user to whom all of this is closed.
chmod go+x . source
chmod -f go= results submission submission_metadata.json
(cd source && xargs -d '\\n' chmod go= < private.txt)
# The container sees its neighbours' load, and would otherwise never give a mark for speed.
PYTHONPATH=$PWD/source timeout {seconds} venv/bin/python -m kernel_ladder grade source/assignment submission --one \\
    --gradescope results/results.json --sandbox-user nobody --config tolerated_load=4096
exit 0
"""
UNFINISHED = "the autograder ran out of memory or of time, or could not start. Its own output says which."


def memory_mb(oracles: Iterable[Oracle]) -> int:
    """About what grading these needs, with a rival's worker beside the submission's.

    The oracle refuses a case that takes over half of the machine's memory.
    """
    needs = []
    for oracle in oracles:
        need = stated(oracle.workload, "memory_needed")
        needs.append((need or BYTES_AN_ELEMENT * sum(array.size for array in oracle.inputs(0).values())) / 1e6)
    return math.ceil(max(2 * max(needs), BASE_MB + 1.5 * sum(needs)))


def write_autograder(outputs: Outputs, assignment: Assignment, config: Config) -> None:
    """It carries this very kernel-ladder, so that the marks there are the marks here."""
    rules, files = assignment.rules, dict(_contents(assignment))
    assert rules.starter is not None
    is_cuda = read_variant(rules.starter, rules.ladder).backend == "cuda"
    # On half a core, and with as much again for compiling, the references and timing rivals.
    minutes = min(MOST_MINUTES, max(USUAL_MINUTES, math.ceil(4 * rules.limits.time_s * len(assignment.cases) / 60)))
    secret = rung_files(rules, list_variants(config, rules.ladder))
    private = ["assignment", *(name for name, file in files.items() if file in secret and file.is_relative_to(KERNELS))]
    texts = {
        "setup.sh": SETUP + (_cuda_setup() if is_cuda else ""),
        "run_autograder": RUN.format(seconds=60 * minutes - 30),
        "unfinished.json": not_graded(UNFINISHED),
        "private.txt": "".join(f"{name}\n" for name in private),
        "requirements.txt": "".join(f"{line}\n" for line in _requirements(assignment, config)),
    }
    with ZipFile(content := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, data in (texts | {name: file.read_bytes() for name, file in files.items()}).items():
            member = ZipInfo(name)
            member.external_attr = (0o100755 if name in ("setup.sh", "run_autograder") else 0o100644) << 16
            archive.writestr(member, data, ZIP_DEFLATED)
    outputs.write(AUTOGRADER, content.getvalue())
    needed = memory_mb(Oracle(case, config, stores=False) for case in assignment.cases.values())
    if needed > CONTAINER_MB:
        outputs.messages.append(
            f"These cases need about {needed:,} MB, and Gradescope's default container has {CONTAINER_MB}. "
            f"Choose a larger one under Autograder Settings, or make the cases in {ASSIGNMENT_FILE} smaller."
        )
    if is_cuda and any(isinstance(part, Faster) for part in assignment.parts):
        outputs.messages.append("With no GPU, Gradescope gives no marks for speed: those come from grading its export.")
    if minutes > USUAL_MINUTES:
        outputs.messages.append(f"On Gradescope, set the autograder's timeout to {minutes} minutes or more.")


def _requirements(assignment: Assignment, config: Config) -> list[str]:
    """Those of ours that grading has, and whatever the workload, the starter and the rivals import."""
    rules = assignment.rules
    specs: list[VariantSpec] = [read_variant(rules.starter, rules.ladder)] if rules.starter else []
    specs += [find_variant(config, rules.ladder, name) for name in filter(None, map(rival_of, assignment.parts))]
    code = [*rules.ladder.code_files, *(path for spec in specs for path in host_files(spec))]
    modules = {
        name.partition(".")[0] for path in code for dots, name in imported_modules(path.read_bytes()) if not dots
    }
    installed = metadata.packages_distributions()
    wanted = {name.casefold().replace("_", "-") for module in modules for name in installed.get(module, ())}
    wanted |= {"scipy"} if specs[0].backend in PYTHON_BACKENDS else set()
    datasets = {
        name or config.dataset for case in assignment.cases.values() for name in stated(case.instance(), "datasets")
    }
    unwanted = (NOT_FOR_GRADING | (FOR_DATASETS if datasets <= {"mnist"} else set())) - wanted
    lines = {re.split(r"[^\w-]", line)[0]: line for line in _declared()[""]}
    own = [
        *sorted(wanted - {*lines, "kernel-ladder"}),
        *(name for spec in specs for name in PACKAGES.get(spec.backend, ())),
    ]
    return [*(line for name, line in lines.items() if name not in unwanted), *dict.fromkeys(own)]


def _declared() -> dict[str, list[str]]:
    """kernel-ladder's own requirements by extra. Those that it always needs are under the empty name."""
    # A checkout need not be installed, and an installed package has no pyproject.toml.
    if (file := ROOT / "pyproject.toml").is_file():
        project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        return {"": project["dependencies"], **project["optional-dependencies"]}
    by_extra: dict[str, list[str]] = {}
    for line in metadata.requires("kernel-ladder") or ():
        extra = re.search(r"extra == .([\w-]+)", line)
        by_extra.setdefault(extra[1] if extra else "", []).append(line)
    return by_extra


def _cuda_setup() -> str:
    [requirement] = _declared()["nvcc"]
    return SETUP_CUDA.format(nvcc=shlex.quote(requirement.partition(";")[0]))  # Its marker may name the extra.


def _contents(assignment: Assignment) -> Iterator[tuple[str, Path]]:
    folder, rules, cases = assignment.folder, assignment.rules, assignment.cases.values()
    assert folder is not None
    assert rules.starter is not None
    yield from ((f"kernel_ladder/{file.relative_to(PACKAGE)}", file) for file in _files(PACKAGE, "bundle"))
    has_data = any(stated(case.instance(), "datasets") for case in cases)
    for part in ("kernels", "config", *["data"] * has_data):
        yield from ((f"kernel_ladder/bundle/{file.relative_to(ROOT)}", file) for file in _files(ROOT / part))
    # Not the whole folder, which may hold the class's work and marks.
    places = [
        folder / ASSIGNMENT_FILE,
        rules.starter,
        rules.ladder.path and rules.ladder.path.parent,
        *rules.ladder.code_files,
    ]
    places += [Path(value) for case in cases for value in case.parameters.values() if isinstance(value, str | Path)]
    for place in (place for place in places if place and folder in place.parents):
        yield from ((f"assignment/{file.relative_to(folder)}", file) for file in _files(place))


def _files(place: Path, but: str = "") -> Iterator[Path]:
    if place.is_file():
        yield place
    for path in sorted(place.glob("*")):
        if is_content(path.name) and path.name != but:
            yield from _files(path)
