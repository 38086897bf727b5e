"""The PDF that is handed in."""

import shutil
import subprocess
import sys

import pytest
from sample_records import (
    MARKUP,
    ladder,
    save_run,
)

from kernel_ladder.cli.report import command as report_command
from kernel_ladder.errors import InputError


def test_the_pdf_has_the_results_and_the_users_sources(report):
    reader = shutil.which("pdftotext") or pytest.skip("pdftotext is not on PATH")
    text = subprocess.run([reader, "-layout", report / "report.pdf", "-"], capture_output=True, text=True).stdout
    for expected in ("0.500× loss", "Failed or wrong: gemm/crashes", "void solve(int handed_in) {}", MARKUP):
        assert expected in " ".join(text.split())
    for expected in ("square 2.00 ms 5.00× naive 10.0 ms", "-// The kernel of naive. +// The kernel of shared_memory."):
        assert expected in " ".join(text.split())
    assert "tiled()" not in text, "a shipped source is left out"
    assert "kernel.cu(3): error" in text and "/srv/jo" not in text


def test_the_pdf_names_its_extra_where_that_is_absent(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "reportlab", None)
    with pytest.raises(InputError, match=r"pip install 'kernel-ladder\[pdf\]'"):
        report_command([save_run(tmp_path, ladder())], tmp_path / "report", pdf=True)
