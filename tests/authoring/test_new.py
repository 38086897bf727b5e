import re

import pytest
from one_file import MIXED, write_workload
from support import assert_correct, make_oracle, quick_config, run_cli, run_variant, variants

from kernel_ladder.cli import new
from kernel_ladder.errors import InputError
from kernel_ladder.variant.finding import find_variant, read_variant
from kernel_ladder.variant.spec import source_files
from kernel_ladder.workload.cases import find_case
from kernel_ladder.workload.oracle import Oracle

SMALL = {
    "mlp": {"case": "celsius", "epochs": 2},
    "normalize": {"count": 1000},
    "gemm": {"m": 5, "n": 7, "k": 9},
    "cnn": {"count": 2},
    "conv": {"channels": 2, "filter_count": 3, "size": 8},
}


@pytest.mark.parametrize(
    "backend", ["c", pytest.param("opencl", marks=pytest.mark.opt_in), pytest.param(None, marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize("workload", SMALL)
def test_a_new_folder_passes_as_it_is(tmp_path, workload, backend):
    new.command(workload, tmp_path / "mine", backend)
    spec = read_variant(tmp_path / "mine")
    assert (spec.workload, spec.backend) == (workload, backend or "cuda")
    assert_correct(spec, [make_oracle(workload, **SMALL[workload])])


def test_a_copy_of_any_variant_has_all_of_its_files_in_its_folder(tmp_path):
    for model in (parameter.values[0] for parameter in variants()):
        folder = tmp_path / model.workload / model.name
        new.command(model.workload, folder, rung=model.name)
        copy = read_variant(folder)
        assert sorted(source_files(copy)) == sorted(folder.iterdir())
        keys_move_out = model.file is not None
        assert len(source_files(copy)) == len(source_files(model)) + keys_move_out
        assert not any(re.search(r"(from|import) kernels\b", path.read_text()) for path in folder.glob("*.py"))
        assert (copy.defines, copy.precision, copy.capability) == (model.defines, model.precision, model.capability)


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"backend": "metal"}, "choose from: c, cuda, .*opencl"),
        ({"rung": "niave"}, "did you mean 'naive'"),
        ({"rung": "naive", "backend": "c"}, "written for cuda"),
    ],
)
def test_a_bad_choice_writes_nothing(tmp_path, choices, cause):
    with pytest.raises(InputError, match=cause):
        new.command("gemm", tmp_path / "mine", **choices)
    assert not (tmp_path / "mine").exists()


def test_the_command_says_what_to_run_and_never_overwrites(tmp_path):
    assert "kernel-ladder bench gemm './my kernel'" in run_cli("new", "gemm", "my kernel", cwd=tmp_path).stdout
    (tmp_path / "my kernel/kernel.cu").write_text("my work")
    again = run_cli("new", "gemm", "my kernel", cwd=tmp_path)
    assert again.returncode == 2 and "exists already" in again.stderr
    assert (tmp_path / "my kernel/kernel.cu").read_text() == "my work"


def test_a_copy_of_a_peer_is_no_peer(tmp_path):
    new.command("gemm", tmp_path / "mine", rung="numpy")
    assert not read_variant(tmp_path / "mine").peer


@pytest.mark.parametrize("name", ["mine", "mine.py"])
def test_a_copy_of_a_one_file_variant_keeps_its_code_and_keys(tmp_path, name):
    workload = write_workload(tmp_path / "double")
    code = '# Twice.\n# peer = true\n# precision = "fp16"\ndef solve(x):\n    return x + x\n'
    (workload.parent / "theirs.py").write_text(code)
    new.command(str(workload), tmp_path / name, rung="theirs")
    copy = find_variant(quick_config(), workload, tmp_path / name)
    assert (copy.peer, copy.precision) == (False, "fp16") and "# Twice.\ndef solve" in copy.host_file.read_text()
    assert_correct(copy, [Oracle(find_case(quick_config(), workload), quick_config())])


@pytest.mark.parametrize(
    ("name", "backend", "reason"),
    [
        ("mine", "c", "never written"),
        ("mine.cpp", None, "never written"),
        ("mine.py", None, r"return a dict of y, total \(mine\.py, line \d+\)"),
        pytest.param("mine.cu", None, "never written", marks=pytest.mark.gpu),
    ],
)
def test_a_workload_with_no_variants_gets_a_solve_that_lacks_only_its_work(tmp_path, name, backend, reason):
    config, workload = quick_config(), write_workload(tmp_path / "mixed", MIXED)
    new.command(str(workload), tmp_path / name, backend)
    spec = find_variant(config, workload, tmp_path / name)
    result = run_variant(spec, [find_case(config, workload)], config).results[0]
    assert re.search(reason, result.reason), result.reason
