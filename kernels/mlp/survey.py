"""The networks and plans on which the cost model in persistent/plan.py is timed and fitted.

    python -m scripts.time_plans mlp/persistent mlp/persistent_tensor_core    # on a GPU; writes each rung's timings.csv
    python -m scripts.fit_costs mlp/persistent mlp/persistent_tensor_core     # prints the constants that the two share

In timings.csv, `jobs` has the plan's phases between bars, and a phase's jobs between semicolons.
A job is its kind, first_row, m, n, k, tiles and blocks, and then the six fields of its tile.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from itertools import count, pairwise
from typing import Any

import numpy as np

import kernel_ladder as kl

from .persistent.plan import Costs, Job, Machine, Matrix, Plan, Tile

COSTS = dict.fromkeys(("persistent", "persistent_tensor_core"), Costs())
SHAPES, PLANS = 9, 5
STEPS = 64  # in a timed epoch, so that its start and end count for little
TRIES = 4 * PLANS
CYCLES_A_US = 1980
JOB_FIELDS = "first_row", "m", "n", "k", "tiles", "blocks"


def problems(rung: str, rng: np.random.Generator) -> Iterator[tuple[dict[str, Any], kl.Layout, kl.Layout, kl.Arrays]]:
    """One to three hidden layers of up to 2,048, at batches that are too large for one cluster."""
    for number in count():
        batch, *hidden = (16 * np.exp2(rng.uniform(2.4, 7, 2 + number % 3)).astype(int)).tolist()
        layers, samples = [784, *hidden, 10], STEPS * batch
        weights: dict[str, Any] = {}
        for layer, (ins, outs) in enumerate(pairwise(layers)):
            weights |= {f"w{layer}": ((ins, outs), "float32"), f"b{layer}": ((outs,), "float32")}
        inputs = {"x": ((samples, layers[0]), "float32"), "y": ((samples, layers[-1]), "float32"), **weights}
        sizes = {"samples": samples, "layers": layers, "batch_size": batch}
        yield {**sizes, "learning_rate": 0.01, "loss": "cross_entropy"}, inputs, weights, {}


def candidates(rung: str, host: Any, rng: np.random.Generator) -> Iterator[Plan]:
    """The chosen plan, and those that other constants would choose. There are too many plans to list."""
    found = [host.choose()]
    yield found[0]
    for machine in (host.machines() * TRIES)[:TRIES]:
        constants = np.array(astuple(machine.costs))
        other = replace(machine, costs=Costs(*(constants * rng.lognormal(0, 1, len(constants))).tolist()))
        plan = Plan(host.sizes, host.shape.batch_size, host.softmax, other)
        if all(plan.defines() != earlier.defines() for earlier in found):
            found.append(plan)
            yield plan


def describe(host: Any, plan: Plan) -> dict[str, Any]:
    jobs = ""
    for job in plan.jobs:
        jobs += " ".join(map(str, [job.kind, *(getattr(job, field) for field in JOB_FIELDS), *job.tile]))
        jobs += "|" if job.ends_phase else ";"
    network = {"layers": "-".join(map(str, host.sizes)), "batch": plan.batch, "steps": STEPS}
    return {**network, "planes": plan.machine.planes, "hopper": int(plan.machine.hopper), "jobs": jobs[:-1]}


def predictor(rows: Sequence[dict[str, Any]]) -> Callable[[Costs], np.ndarray]:
    plans = [[[_job(job) for job in phase.split(";")] for phase in row["jobs"].split("|")] for row in rows]

    def microseconds(costs: Costs) -> np.ndarray:
        machines = (Machine(0, row["planes"], bool(row["hopper"]), 0, costs=costs) for row in rows)
        cycles = [machine.cycles(phases) for machine, phases in zip(machines, plans, strict=True)]
        return np.array(cycles) * [row["steps"] for row in rows] / CYCLES_A_US

    return microseconds


def _job(text: str) -> Job:
    """With all that the cost model reads."""
    kind, *numbers = text.split()
    first_row, m, n, k, tiles, blocks, *tile = map(int, numbers)
    nowhere = Matrix(0, 0)
    return Job(kind, 0, nowhere, nowhere, nowhere, first_row, m, n, k, Tile(*tile), tiles=tiles, blocks=blocks)
