"""Check each problem's reference as its own solution, and count the outcomes. None may be called wrong.

python scripts/problems_self_check.py KernelBench/KernelBench/level1 leetgpu-challenges/challenges
python scripts/problems_self_check.py --scale 0 --jobs 4 reference-kernels/problems/pmpp_v2

A problem is made smaller until it fits `--scale`: by halving its sizes in KernelBench, and elsewhere by taking one of
its own tests as the case. One that is then refused is tried once more, at 16 times the scale, since small sizes can
make it degenerate, as a group of one channel does. Each line shows the settings that were used.
"""

import argparse
import multiprocessing
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import torch

from kernel_ladder.config import load_config
from kernel_ladder.errors import InputError, LadderError
from kernel_ladder.measure.candidate import Policy
from kernel_ladder.measure.engine import Engine
from kernel_ladder.problems import problem_place, problems_under
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload import field_values
from kernel_ladder.workload.cases import find_case

ELEMENTS, FLOPS = 1e6, 5e8  # at a scale of 1


def load_of(problem: Any) -> float:
    """Its size as a share of that allowed at a scale of 1, from tensors that take no memory."""
    tensors, returned, weights = problem.tensors, None, 0
    arguments, forward = problem.skeleton, partial(problem.run, dtype=None)
    if problem.title == "KernelBench":
        with torch.device("meta"):
            model = problem.models.make_model(problem.namespace["Model"], problem.namespace)
        weights, forward = sum(one.numel() for one in model.parameters()), lambda given: model(*given.values())
    # In KernelBench, any other error shows that the sizes no longer fit each other.
    excused = (NotImplementedError, TimeoutError) if problem.title == "KernelBench" else (Exception,)
    with (
        suppress(*excused),
        torch.device("meta"),
        torch.no_grad(),
        tensors.placed("meta"),
        tensors.Counting(3000) as count,
    ):
        returned = forward(arguments)
    elements = weights + sum(one.numel() for one in tensors.tensors_of({"": [arguments, returned]}).values())
    return max(elements / ELEMENTS, count.flops / FLOPS)


def halvings(problem: Any) -> Iterator[dict[str, Any]]:
    """The batch first, and then the largest size, with all that equal it and then alone. Last, a batch of one."""
    sizes = {name: value for name, value in field_values(problem).items() if type(value) in (int, tuple)}
    if type(sizes.get("batch_size")) is int and sizes["batch_size"] > 3:
        yield {"batch_size": 3}
    numbers = {name: value if isinstance(value, tuple) else (value,) for name, value in sizes.items()}
    for largest in sorted({one for value in numbers.values() for one in value if one > 8}, reverse=True):
        smaller = largest // (8 if largest > 8192 else 2)
        changes = {name: tuple(smaller if one == largest else one for one in value) for name, value in numbers.items()}
        changes = {name: new if type(sizes[name]) is tuple else new[0] for name, new in changes.items()}
        changes = {name: new for name, new in changes.items() if new != sizes[name]}
        yield changes
        yield from ({name: new} for name, new in changes.items() if len(changes) > 1)
    if sizes.get("batch_size") in (2, 3):
        yield {"batch_size": 1}


def fitted(problem: Any, scale: float) -> Any:
    def load(one: Any) -> float:
        try:
            return load_of(one)
        except Exception:
            return float("inf")

    if problem.title != "KernelBench":
        if (now := load(problem)) <= scale:
            return problem
        loads = [(now, problem), *((load(one), one) for one in problem.check_shapes())]
        fitting = [pair for pair in loads if pair[0] <= scale]
        return (max(fitting, key=lambda pair: pair[0]) if fitting else min(loads, key=lambda pair: pair[0]))[1]
    now = load(problem)
    while now > scale:
        tried = ((load(one), one) for one in (problem.changed(**changes) for changes in halvings(problem)))
        if (better := next((pair for pair in tried if pair[0] < 0.9 * now), None)) is None:
            break
        now, problem = better
    return problem


def judge(path: Path, scale: float) -> tuple[str, str]:
    status, line = judge_at(path, scale)
    return judge_at(path, 16 * scale) if status == "refused" and scale else (status, line)


def judge_at(path: Path, scale: float) -> tuple[str, str]:
    warnings.simplefilter("ignore")
    begun, changes, cache = monotonic(), {}, TemporaryDirectory()  # The answers of a whole set would fill a disk.
    config = load_config({"exclusive": False, "cache_dir": cache.name, "cpu_threads": torch.get_num_threads()})
    try:
        case = find_case(config, path)
        with suppress(LadderError):  # The engine meets it again.
            small = field_values(fitted(case.instance(), scale)) if scale else case.parameters
            changes = {name: value for name, value in small.items() if value != case.parameters[name]}
        engine = Engine(config, Policy(timed=False, staged=True))
        result = engine.measure([find_variant(config, case.ladder, path)], [case.changed(changes)])[0].worst
        status, reason = "refused" if result.cause == "refused" else result.status, result.reason
    except InputError as error:
        status, reason = "refused", str(error)
    cache.cleanup()
    settings = " ".join(f"{name}={value}" for name, value in changes.items())
    name = "/".join(problem_place(path).parts[-2:])
    return status, f"{name}: {status} ({monotonic() - begun:.0f} s) [{settings}] {reason}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("places", nargs="+", type=Path, help="problems, or folders of them")
    parser.add_argument("--scale", type=float, default=1, help="millions of elements; 0 keeps the set's own sizes")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    problems = [(place, path) for place in options.places for path in problems_under(place)]
    counts: dict[Path, Counter[str]] = defaultdict(Counter)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        outcomes = pool.map(partial(judge, scale=options.scale), [path for _, path in problems])
        for (place, _), (status, line) in zip(problems, outcomes, strict=True):
            counts[place][status] += 1
            print(line, flush=True)
    for place, own in counts.items():
        print(f"{place}: {', '.join(f'{count} {status}' for status, count in own.most_common())}")
    return int(any(own["incorrect"] or own["failed"] for own in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
