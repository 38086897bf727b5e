"""A build is used again only while it is whole and all that went into it is unchanged."""

import ctypes
import shutil

import pytest
from support import quick_config

from kernel_ladder.backends import c
from kernel_ladder.errors import Unsupported
from kernel_ladder.variant.finding import read_variant
from kernel_ladder.variant.spec import source_files, source_hash


def variant(folder, text, name="mine.c"):
    (folder / name).write_text(text)
    return read_variant(folder / name, "gemm", "fp32")


def build(spec):
    return c.compile_library(spec, c.C_FLAGS, quick_config(cache_dir=str(spec.folder / "cache"))).path


def answer(spec):
    """What the build's `solve` returns. It is loaded under a new name, since a process loads each path once."""
    copy = spec.folder / f"loaded{len(list(spec.folder.glob('*.so')))}.so"
    return ctypes.CDLL(shutil.copy(build(spec), copy)).solve()


@pytest.mark.parametrize(
    "head",
    [
        "// defines.IMPL = '\"my headers/value.h\"'\n#include IMPL",
        '// include = ["my headers"]\n#include <value.h>',
        '// flags = ["-I", "my headers", "-include", "value.h"]',
    ],
    ids=["computed", "include", "flags"],
)
def test_an_edit_to_any_header_is_seen(tmp_path, head):
    header = tmp_path / "my headers" / "value.h"
    header.parent.mkdir()
    header.write_text("#define VALUE 1")
    spec = variant(tmp_path, f"{head}\nint solve() {{ return VALUE; }}")
    before = source_hash(spec)
    assert answer(spec) == 1 and header in source_files(spec)
    header.write_text("#define VALUE 2")
    assert answer(spec) == 2 and source_hash(spec) != before


def test_arguments_in_cc_and_the_headers_that_they_bring_are_seen(tmp_path, monkeypatch):
    spec, header = variant(tmp_path, "int solve() { return BASE + VALUE; }"), tmp_path / "site.h"
    seen = []
    for base, value in ((10, 1), (20, 1), (20, 2)):
        header.write_text(f"#define VALUE {value}")
        monkeypatch.setenv("CC", f"cc -DBASE={base} -include {header}")
        seen.append((answer(spec), str(c.fingerprint("c", quick_config()))))
    assert [value for value, _ in seen] == [11, 21, 22] and seen[0][1] != seen[1][1]


def test_a_packages_files_are_sources(tmp_path):
    (tmp_path / "tools").mkdir()
    for name, text in {
        "__init__": "from . import tiles",
        "tiles": "from .sizes import N",
        "sizes": "",
        "no": "",
    }.items():
        (tmp_path / "tools" / f"{name}.py").write_text(text)
    found = source_files(variant(tmp_path, "import tools", "mine.py"))
    assert [path.stem for path in found] == ["mine", "__init__", "tiles", "sizes"]


def test_a_whole_build_is_used_again_and_a_damaged_one_is_not(tmp_path):
    spec = variant(tmp_path, "int solve() { return 7; }")
    built = build(spec)
    assert built.stat().st_ino == build(spec).stat().st_ino
    for path in (built, built.with_suffix(".json")):
        path.write_bytes(path.read_bytes()[:100] + b"\0")
        damaged = path.read_bytes()
        assert answer(spec) == 7 and path.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_is_not_the_variants_fault(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(OSError, match="cache"):
        build(variant(tmp_path, "int solve() { return 7; }"))


def test_a_compiler_without_openmp_skips_a_parallel_variant(tmp_path, monkeypatch):
    compiler = tmp_path / "no-openmp"
    compiler.write_text('#!/bin/sh\ncase "$* " in *"-fopenmp "*) exit 1;; esac\nexec cc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    with pytest.raises(Unsupported, match=r"has no OpenMP; install gcc .*set CC"):
        c.open_device(variant(tmp_path, "// parallel = true"), quick_config())
