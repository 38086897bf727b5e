"""Times many plans of a tuned rung on seeded shapes, and writes its timings.csv for fit_costs.py. Needs an idle GPU.

    python -m scripts.time_plans LADDER/RUNG [LADDER/RUNG ...] [--seed 1] [--shapes N] [--plans N] [--compile-only]

The harness would start a process for each plan, so this drives the rung's host side itself, through cuda-bindings.
As in the harness, a time is the median of samples between two events, each from a cold L2. A plan whose output differs
from the chosen plan's is left out, and the exit status is then 1.

The host's `choose()` returns its plan, and the ladder's survey.py has the rest:

    SHAPES, PLANS                  how many shapes to time, and how many plans on each
    problems(rung, rng)            yields a shape, the layouts of its inputs and outputs, and its constants
    candidates(rung, host, rng)    yields plans, the chosen one first
    describe(host, plan)           a plan's row in timings.csv
    COSTS, predictor(rows)         each rung's constants, and the function from constants to those rows' microseconds
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from itertools import islice
from multiprocessing import get_context
from typing import Any

import numpy as np

from scripts.gpu import Gpu, GpuDevice
from scripts.stand_in import H100, REPOSITORY, Build, Card, Device, Problem, Rung, attached, compile_all

MOST_ERROR = 1e-2  # between two plans' outputs, whose sums are rounded in another order


def survey_of(rung: Rung) -> Any:
    return import_module(f"kernels.{rung.ladder}.survey")


def set_up(host: Any, plan: Any) -> None:
    host.choose = lambda: plan
    host.setup()


def list_plans(rung: Rung, card: Card, count: int, seed: int, problem: Problem) -> tuple[list[Any], set[Build]]:
    """The plans to time on one shape, and the builds that they need."""
    device = Device(rung, card)
    host = attached(device, problem)
    host.setup()
    plans = list(islice(survey_of(rung).candidates(rung.folder.name, host, np.random.default_rng(seed)), count))
    device.builds.clear()
    for plan in plans:
        set_up(host, plan)
    return plans, device.builds


def time_plans(gpu: Gpu, rung: Rung, problem: Problem, plans: list[Any]) -> Iterator[tuple[dict[str, Any], bool]]:
    """Each plan's row, and whether its output is that of the first."""
    device = GpuDevice(rung, gpu)
    host = attached(device, problem)
    set_up(host, plans[0])
    packed = host.pack_constants(problem.constants)
    for name, buffer in host.inputs.items():
        if name in packed:
            gpu.upload(buffer, packed[name])
        else:
            gpu.draw(buffer)
    firsts = {one: host.scratch(f"first {name}", one.shape, one.dtype) for name, one in host.outputs.items()}
    for plan in plans:
        set_up(host, plan)
        for output in firsts:
            output.fill(0xFF)
        for stage in (host.prepare_constants, host.prepare, host.compute):
            stage()
        for output, first in firsts.items() if plan is plans[0] else ():
            gpu.copy(first, output)
        is_right = all(gpu.relative_error(output, first) <= MOST_ERROR for output, first in firsts.items())
        time = round(gpu.microseconds(host.compute), 2)
        yield {**survey_of(rung).describe(host, plan), "microseconds": time}, is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rungs", nargs="+")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shapes", type=int)
    parser.add_argument("--plans", type=int, help="on each shape")
    parser.add_argument("--compile-only", action="store_true", help="for an H100, on a machine with no GPU")
    options = parser.parse_args()
    gpu, wrong = None if options.compile_only else Gpu(), 0
    for rung in (Rung(REPOSITORY / "kernels" / name) for name in options.rungs):
        survey = survey_of(rung)
        drawn = survey.problems(rung.folder.name, np.random.default_rng(options.seed))
        problems = [Problem(*fields) for fields in islice(drawn, options.shapes or survey.SHAPES)]
        lister = partial(list_plans, rung, gpu.card if gpu else H100, options.plans or survey.PLANS, options.seed)
        with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:  # The children never call the driver.
            plans, builds = zip(*pool.map(lister, problems), strict=True)
        compile_all(set().union(*builds))
        if gpu is None:
            continue
        with (rung.folder / "timings.csv").open("w", buffering=1, newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            for number, (problem, listed) in enumerate(zip(problems, plans, strict=True)):
                for row, is_right in time_plans(gpu, rung, problem, listed):
                    if not file.tell():
                        table.writerow(["shape", *row])
                    if is_right:
                        table.writerow([number, *row.values()])
                    else:
                        print(f"{rung.name}: a wrong output from {row}")
                        wrong += 1
        print(f"{rung.name}: timed {sum(map(len, plans))} plans on {len(problems)} shapes")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
