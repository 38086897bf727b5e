"""Every kind of fault is found on its lines, and its right twin is not accused."""

import contextlib
import re
import struct
import time
from pathlib import Path

import numpy as np
import pytest

from kernel_ladder.emulator import KernelStopped
from kernel_ladder.emulator.findings import SENTENCES

SOURCE = Path(__file__).with_name("twins.cu")
TEXT = SOURCE.read_text()
TWINS = {
    found[1]: found for found in re.finditer(r"^TWINS\((\w+)\) \{ +// (\w+) (\d+) (\d+)(.*?)^}", TEXT, re.M | re.S)
}


def marked_lines(name):
    first = TEXT.count("\n", 0, TWINS[name].start()) + 1
    return {number for number, line in enumerate(TWINS[name][0].splitlines(), first) if line.endswith("// here")}


@pytest.fixture
def run(device, kernels, upload):
    def launch(name, right):
        _, _, blocks, threads, rest = TWINS[name].groups()
        kernel = kernels(SOURCE.name)[f"{name}<{str(right).lower()}>"]
        buffers = upload("in", np.arange(1024, dtype="i4")), upload("zeros", np.zeros(1024, "i4"))
        buffers += (device.allocate("out", 4096),)
        parameters = struct.pack("3P", *(buffer.address for buffer in buffers))
        device.time_limit = 0.05 if name == "endless_loop" and not right else 20
        with contextlib.suppress(KernelStopped):
            device.launch(kernel, int(blocks), int(threads), parameters, 256, cooperative="cooperative" in rest)
        return [buffer.bytes.view("i4") for buffer in buffers[1:]]

    return launch


@pytest.mark.parametrize("name", TWINS)
def test_the_fault_is_found_on_its_lines(device, run, name):
    run(name, right=False)
    found = [
        (
            finding.kind,
            Path(finding.file).name,
            {actor.line.line for actor in (finding.actor, finding.other) if actor and actor.line},
        )
        for finding in device.findings
    ]
    assert (TWINS[name][2], SOURCE.name, marked_lines(name)) in found, list(map(str, device.findings))


@pytest.mark.parametrize("name", TWINS)
def test_the_right_twin_is_not_accused(device, run, name):
    run(name, right=True)
    assert list(map(str, device.findings)) == []


def test_every_kind_has_twins():
    with_tests_elsewhere = {"freed", "trap"}
    assert {found[2] for found in TWINS.values()} | with_tests_elsewhere == set(SENTENCES)


def test_code_that_waits_on_flags_gets_its_answer(run):
    assert run("spin_lock", right=True)[0][1] == 4 * 64
    assert run("last_block_sums", right=True)[0][1:65].tolist() == [8 * index for index in range(64)]
    assert run("grid_barrier", right=True)[1][:384].tolist() == 6 * list(range(64))
    assert run("wait_for_later_block", right=True)[1][:64].tolist() == 2 * list(range(32))


def test_a_race_names_both_threads_and_the_byte(device, run):
    run("read_before_barrier", right=False)
    (finding,) = device.findings
    written, read = sorted(marked_lines("read_before_barrier"))
    assert (finding.actor.thread, finding.other.thread, finding.buffer, finding.offset) == ((32,), (0,), "tile", 0)
    assert finding.count == 32
    assert str(finding) == (
        f"twins.cu, line {read}: in read_before_barrier<false>, thread 32 of block 0 reads byte 0 of shared 'tile', "
        f"which thread 0 of block 0 writes at line {written}, and no __syncthreads or __syncwarp lies between them"
    )


def test_a_bad_access_names_the_buffer_and_its_size(device, run):
    run("past_the_end", right=False)
    (finding,) = device.findings
    assert str(finding).endswith("thread 0 of block 8 writes 4 bytes at byte 4096 of 'out', which has 4096 bytes")


def test_a_launch_that_may_give_up_does_so_long_before_its_limit(device, kernels):
    kernel, large = kernels(SOURCE.name)["padding_of_a_vector<true>"], device.allocate("large", 1 << 27)
    device.fill(large.address, 0, 8)
    device.time_limit, device.gives_up, begun = 1, True, time.thread_time()
    with pytest.raises(KernelStopped, match="time limit"):
        device.launch(kernel, 2**30, 1, struct.pack("3P", *3 * [large.address]))
    assert time.thread_time() - begun < 0.9


def test_a_grid_barrier_traps_without_a_cooperative_launch(device, kernels, upload):
    parameters = struct.pack("3P", *(upload(name, np.zeros(1024, "i4")).address for name in "abc"))
    with pytest.raises(KernelStopped, match="not cooperative") as stopped:
        device.launch(kernels(SOURCE.name)["grid_barrier<true>"], 2, 64, parameters)
    assert device.findings == [stopped.value.finding]
