import pytest
from one_file import DOUBLE, write_workload
from support import quick_config

from kernel_ladder.errors import InputError
from kernel_ladder.variant.finding import find_variant, list_variants, read_variant
from kernel_ladder.variant.keys import read_keys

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


@pytest.mark.parametrize(
    "line", ['precision: "fp16"', "precision: fp16", "Precision fp16", 'flags: ["-O2"]', "parallel: true", "[define]"]
)
def test_a_near_miss_of_a_key_is_refused_with_its_line(tmp_path, line):
    (tmp_path / "mine.c").write_text(f"// My kernel.\n// {line}\nvoid solve(void) {{}}\n")
    with pytest.raises(InputError, match=r"mine\.c.*line 2"):
        read_variant(tmp_path / "mine.c", "gemm")


@pytest.mark.parametrize("line", ["Source: lecture", "Idea: use tiles", "precision: as good as it gets", "rung 3"])
def test_prose_that_starts_like_a_key_is_left_alone(tmp_path, line):
    (tmp_path / "mine.c").write_text(f"// {line}\nvoid solve(void) {{}}\n")
    assert read_variant(tmp_path / "mine.c", "gemm").precision == "fp32"


@pytest.mark.parametrize(
    "text", ["a = " + "[" * 100_000, "a" + ".a" * 200_000 + " = 1", "[defines]\na = " + "[" * 200 + "]" * 200], ids=len
)
def test_deeply_nested_keys_are_refused(tmp_path, text):
    (tmp_path / "variant.toml").write_text(text)
    with pytest.raises(InputError, match=r"variant\.toml.* nested over"):
        read_variant(tmp_path, "gemm")
