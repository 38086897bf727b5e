import subprocess
import sys

import pytest
from support import course_file, make_case, quick_config, run_variant

from kernel_ladder.backends import fpga
from kernel_ladder.errors import InputError, Unsupported, VariantError
from kernel_ladder.paths import KERNELS
from kernel_ladder.variant.finding import read_variant

pytest.importorskip("pyopencl", reason="PyOpenCL is not installed")

CNN = read_variant(KERNELS / "cnn" / "fpga")
needs_emulator = pytest.mark.skipif(not fpga.EMULATOR.is_file(), reason="the fpga extra is not installed")
SAVE_BINARY = """
import sys
from pathlib import Path
from kernel_ladder.backends import fpga
from kernel_ladder.variant.finding import read_variant
from kernel_ladder.config import load_config

device = fpga.open_device(read_variant(Path(sys.argv[1])), load_config(), None)
device.build()
Path(sys.argv[2]).write_bytes(device._programs.popitem()[1][0].binaries[0])
"""


def run(case="test10", config=None, **parameters):
    return run_variant(CNN, [make_case("cnn", case, **parameters)], quick_config(**config or {}))


@pytest.mark.skipif(fpga.EMULATOR.is_file(), reason="the emulator is installed")
def test_without_the_emulator_the_skip_says_what_to_install():
    (result,) = run().results
    assert result.status == "skipped"
    assert "pip install 'kernel-ladder[fpga]'" in result.reason


def test_a_missing_binary_is_bad_input(tmp_path):
    with pytest.raises(InputError, match=r"fpga_binary: .*absent\.aocx: No such file"):
        run(config={"fpga_binary": str(tmp_path / "absent.aocx")})


def test_a_new_binary_changes_the_fingerprint(tmp_path):
    config = quick_config(fpga_binary=str(tmp_path / "cnn.aocx"))
    absent = fpga.fingerprint("fpga", config)
    (tmp_path / "cnn.aocx").write_bytes(b"bits")
    assert fpga.fingerprint("fpga", config) != absent


def test_synthesis_names_what_it_lacks_and_passes_the_board_on(tmp_path, monkeypatch):
    """`aoc` here is a stand-in that records its arguments and fails."""
    monkeypatch.setenv("PATH", str(tmp_path))
    files = tmp_path / "cnn.aocx", tmp_path / "log"
    with pytest.raises(InputError, match="set fpga_board"):
        fpga.synthesise(CNN, "", *files)
    with pytest.raises(Unsupported, match="aoc was not found"):
        fpga.synthesise(CNN, "a10gx", *files)
    (tmp_path / "aoc").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\nexit 3\n')
    (tmp_path / "aoc").chmod(0o755)
    with pytest.raises(VariantError, match="exit status 3"):
        fpga.synthesise(CNN, "a10gx; ls", *files)
    assert {"-board=a10gx; ls", str(files[0]), str(CNN.source), str(KERNELS)} <= set(files[1].read_text().splitlines())


@pytest.mark.opt_in
@needs_emulator
@pytest.mark.parametrize("case", ["test10", "test100"])
def test_the_emulator_gives_the_right_logits_and_is_labelled(case):
    record = run(case)
    assert record.status == "ok", record.worst.reason
    assert [facts["kind"] for facts in record.devices.values()] == ["emulator"]


@pytest.mark.opt_in
@needs_emulator
def test_the_emulator_scores_the_course_files_as_published():
    files = {"model": str(course_file("cnn/model.hdf5")), "input": str(course_file("cnn/test100.hdf5"))}
    (result,) = run("test100", **files).results
    assert (result.status, result.score["correct"]) == ("ok", 95)


@pytest.mark.opt_in
@needs_emulator
def test_a_binary_is_loaded_and_a_damaged_one_refused(tmp_path):
    binary = tmp_path / "cnn.aocx"
    subprocess.run([sys.executable, "-c", SAVE_BINARY, CNN.folder, binary], check=True)
    record = run(config={"fpga_binary": str(binary)})
    assert record.status == "ok", record.worst.reason
    assert all("binary_sha256" in facts for facts in record.devices.values())
    binary.write_bytes(b"not a bitstream")
    with pytest.raises(InputError, match="is not a program for"):
        run(config={"fpga_binary": str(binary)})
