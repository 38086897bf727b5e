"""Hosts that we do not have, through stand-ins for their files and programs."""

import os

import pytest

from kernel_ladder.backends import cpu
from kernel_ladder.measure import sandbox


def put_program(folder, monkeypatch, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("lscpu", "sysctl", "name"),
    [
        ("echo 'Vendor ID:   ARM'; echo 'Model name:   Neoverse-N1'", "exit 1", "Neoverse-N1"),
        ("exit 127", "echo 'machdep.cpu.brand_string: Apple M2'", "Apple M2"),
    ],
)
def test_a_cpu_with_no_model_name_in_cpuinfo_is_named(tmp_path, monkeypatch, lscpu, sysctl, name):
    (tmp_path / "cpuinfo").write_text("processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n")
    monkeypatch.setattr(cpu, "CPUINFO", str(tmp_path / "cpuinfo"))
    put_program(tmp_path, monkeypatch, "lscpu", lscpu)
    put_program(tmp_path, monkeypatch, "sysctl", sysctl)
    assert cpu.cpu_name.__wrapped__() == name


@pytest.mark.parametrize(("switch", "remedy"), [("1\n", "apparmor_parser"), ("0\n", "allow user namespaces")])
def test_a_blocked_bubblewrap_gets_the_remedy_for_its_cause(tmp_path, monkeypatch, switch, remedy):
    put_program(tmp_path, monkeypatch, "bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    (tmp_path / "switch").write_text(switch)
    monkeypatch.setattr(sandbox, "APPARMOR_SWITCH", tmp_path / "switch")
    assert "Permission denied" in (absence := sandbox.bubblewrap_absence()) and remedy in absence


def test_the_sandbox_shows_the_profile_of_debians_nvcc(tmp_path, monkeypatch):
    exists = sandbox.Path.exists
    monkeypatch.setattr(sandbox.Path, "exists", lambda path: path.name == "nvcc.profile" or exists(path))
    command = " ".join(sandbox.sandbox_command([], tmp_path, [], sandboxed=True))
    assert "--ro-bind /etc/nvcc.profile /etc/nvcc.profile" in command
