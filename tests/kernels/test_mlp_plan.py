"""The persistent rungs' plans, which need no GPU."""

import re
from itertools import groupby

import numpy as np
import pytest
from kernel_ladder.shipped.mlp.persistent.plan import MAX_OUTPUTS, Machine, Plan, cores
from support import REPOSITORY

# Compute capability, SMs and shared memory: a T4, an A100, an RTX 3060, an H100, and a slice of one.
CARDS = ((7, 5), 40, 64), ((8, 0), 108, 163), ((8, 6), 28, 99), ((9, 0), 132, 227), ((9, 0), 16, 227)


def plans(card, fp16):
    rng = np.random.default_rng(3)
    capability, blocks, kilobytes = card
    for index in range(8):
        sizes = [*np.exp2(rng.uniform(0, 11, size=1 + index % 4)).astype(int).tolist(), (10, 1, MAX_OUTPUTS)[index % 3]]
        batch = int(np.exp2(rng.uniform(0, 11)))
        for machine in Machine.choices(capability, blocks, kilobytes * 1024, fp16):
            yield Plan(sizes, batch, 1, machine)


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("card", CARDS, ids=str)
def test_a_plan_fits_its_card_and_updates_every_weight_once(card, fp16):
    for plan in plans(card, fp16):
        machine = plan.machine
        assert plan.blocks <= machine.blocks and plan.stages >= 2 and plan.shared_bytes < machine.shared_bytes
        updates = [np.zeros((cores(layer.ins + 1), cores(layer.outs)), int) for layer in plan.layers]
        for job in plan.jobs:
            rows, columns, depth = job.tile[:3]
            assert (rows + columns) * depth * machine.planes <= machine.stage_lines
            for tile in range(job.tiles if job.kind == "UPDATE" else 0):
                top, left = job.first_row + tile // job.across * rows, tile % job.across * columns
                updates[job.layer][top : min(top + rows, job.m), left : left + columns] += 1
        assert all((counts == 1).all() for counts in updates)


def test_a_plan_sets_just_the_defines_of_the_example():
    example = (REPOSITORY / "kernels/mlp/persistent/example_plan.cuh").read_text()
    assert set(next(plans(CARDS[3], fp16=False)).defines()) == set(re.findall(r"#define (\w+)", example))


def test_no_phase_reads_what_it_writes_or_loads_early_what_the_last_one_wrote():
    for plan in plans(CARDS[3], fp16=True):
        numbers = np.cumsum([job.starts_phase for job in plan.jobs])
        phases = [
            [job for _, job in pairs] for _, pairs in groupby(zip(numbers, plan.jobs, strict=True), lambda p: p[0])
        ]
        for before, phase in zip([phases[-1], *phases], phases, strict=False):
            assert not {job.result for job in phase} & {operand for job in phase for operand in (job.a, job.b)}
            early = {job.a if job.early == "A" else job.b for job in phase if job.early != "NEITHER"}
            assert not early & {job.result for job in before}
