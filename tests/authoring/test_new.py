import re

import pytest
from support import assert_correct, make_task, run_cli, variants

from kernel_ladder.cli import new
from kernel_ladder.errors import InputError
from kernel_ladder.spec.sources import source_files
from kernel_ladder.spec.variants import read_variant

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
    assert_correct(spec, [make_task(workload, **SMALL[workload])])


def test_a_copy_of_any_variant_has_all_of_its_files_in_its_folder(tmp_path):
    for model in (parameter.values[0] for parameter in variants()):
        folder = tmp_path / model.workload / model.name
        new.command(model.workload, folder, rung=model.name)
        copy = read_variant(folder)
        assert sorted(source_files(copy)) == sorted(folder.iterdir())
        assert len(source_files(copy)) == len(source_files(model))
        assert not any(re.search(r"(from|import) kernels\b", path.read_text()) for path in folder.glob("*.py"))
        assert (copy.defines, copy.precision, copy.capability) == (model.defines, model.precision, model.capability)


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"backend": "metal"}, "choose from: c, cuda, opencl"),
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
