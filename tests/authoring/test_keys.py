import pytest
from one_file import DOUBLE, write_workload
from support import quick_config

from kernel_ladder.errors import InputError
from kernel_ladder.spec.manifest import read_keys
from kernel_ladder.spec.variants import find_variant, list_variants

KEYS = {"precision": "fp16", "flags": ["-a", "-b"], "defines": {"TILE": 8}}
LINES = [
    "Mine.",
    "output = softmax(x)",
    'precision = "FP16"  # why',
    'flags = ["-a",',
    '"-b"]',
    "[defines]",
    "TILE = 8",
    "",
    "y = f(x)",
]


@pytest.mark.parametrize(
    ("name", "opening", "mark", "closing"),
    [
        ("a.c", "", "// ", ""),
        ("a.cu", "\ufeff/*\n", " * ", " */\n"),
        ("a.py", "#!/usr/bin/env python\n", "# ", ""),
        ("a.py", '"""', "", '"""\n'),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_keys_stand_among_prose_in_the_leading_comment(tmp_path, name, opening, mark, closing, newline):
    text = opening + "".join(f"{mark}{line}\n" for line in LINES) + closing + f"code\n{mark}rung = 3\n"
    (tmp_path / name).write_text(text, encoding="utf-8", newline=newline)
    assert read_keys(tmp_path / name) == KEYS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'precison = "fp16"', r"a\.c: unknown key 'precison' \(did you mean 'precision'.*line 2"),
        (b"precision = fp16", r"a\.c: .*line 2.*keys are TOML"),
        (b'rung = "first"', r"`rung` cannot be 'first' \(line 2\)"),
        (b'capability = "hopper"', 'must look like "7.5"'),
        (b'backend = "cuda"', r"back end of a \.c file is c or openacc"),
        (b'include = ["nowhere"]', "nowhere, which is not a folder"),
        (b'workload = "mlp"', "a variant of mlp, not of gemm"),
        ('idea = "矩阵"'.encode("gbk"), r"a\.c is not UTF-8 text; save it as UTF-8"),
    ],
)
def test_a_bad_key_is_named(tmp_path, line, message):
    (tmp_path / "a.c").write_bytes("// 作业\n// ".encode("gbk") + line)
    with pytest.raises(InputError, match=message):
        find_variant(quick_config(), "gemm", tmp_path / "a.c")


def test_keys_tell_a_ladders_variants_from_its_helpers(tmp_path):
    ladder = write_workload(tmp_path / "double", DOUBLE.replace("float32", "float64")).parent
    (ladder / "fast.cu").write_text('// rung = 2\n// precision = "fp32"\n// capability = "7.5, 9.0a"\n')
    (ladder / "slow.py").write_text("# rung = 1\n")
    (ladder / "helper.py").write_text('"""Shared by both."""\nrung = 3\n')
    (tmp_path / "notes.py").write_text("# source = a book\n")
    (tmp_path / "loose.c").write_text('// workload = "double"\n')
    found = list_variants(quick_config(kernel_dirs=[str(tmp_path)]), "double")
    assert [(spec.name, spec.backend, spec.precision) for spec in found] == [
        ("slow", "numpy", "fp64"),
        ("fast", "cuda", "fp32"),
        ("loose", "c", "fp64"),
        ("reference", "numpy", "fp64"),
    ]
    assert (found[1].capability, found[1].specific) == ("7.5", "9.0a")
    assert find_variant(quick_config(), ladder, "slow", backend="torch").backend == "torch"
