"""The OpenCL back end on PoCL and under Oclgrind. tests/kernels checks every variant's answers."""

import shutil
from types import SimpleNamespace

import pytest
from support import make_case, make_oracle, quick_config, run_variant, variants

from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.backends.opencl import installed_runtimes
from kernel_ladder.measure.checks import Checker
from kernel_ladder.measure.worker import Worker
from kernel_ladder.paths import KERNELS
from kernel_ladder.variant.finding import read_variant

pytest.importorskip("pyopencl", reason="PyOpenCL is not installed")

NORMALIZE = KERNELS / "normalize" / "opencl"
needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")


def short_run(layers, batch_size, samples):
    parameters = {"dataset": "random", "samples": 300, "init": "kaiming", "learning_rate": 0.01}
    oracle = make_oracle("mlp", layers=layers, batch_size=batch_size, **parameters).check_shapes()[0]
    oracle.shape["samples"] = samples
    vars(oracle.workload)["variant_shape"] = lambda: oracle.shape  # Oclgrind is too slow for the usual hundred steps.
    return oracle


def tiny_tasks(workload):
    """Past one slice or stage, so that local memory is used again, and with ragged edges."""
    if workload == "mlp":
        return [short_run([19, 7, 3], 1, 2), short_run([19, 7, 3], 2, 3)]
    if workload == "gemm":
        return [make_oracle("gemm", "ragged", batch=1, m=m, n=17, k=19) for m in (1, 19)]
    if workload == "conv":
        return [make_oracle("conv", channels=13, filter_count=9, size=3)]
    return make_oracle(workload, count=1).check_shapes()[:1]


def under_oclgrind(spec, oracles, tmp_path, *options):
    """Oclgrind's findings, and the defines that were built. It exits with 0 whatever it finds."""
    log = tmp_path / "oclgrind.log"
    launcher = ["oclgrind", "--data-races", "--check-api", "--log", str(log), *options]
    # Guard bytes would make a small overrun a legal access.
    with Worker(spec, quick_config(guard_bytes=0), tool=launcher) as worker:
        assert worker.open().kind == "emulator"
        defines = worker.build({})["defines"]
        for oracle in oracles:
            Checker(worker, oracle).run_pass()
    return log.read_text(), defines


def edited_normalize(tmp_path, old, new):
    folder = shutil.copytree(NORMALIZE, tmp_path / "my kernels" / "edited")
    source = (folder / "kernel.cl").read_text()
    assert old in source
    (folder / "kernel.cl").write_text(source.replace(old, new))
    return read_variant(folder, "normalize")


def run_small(spec, **changes):
    config = quick_config(**{"opencl_devices": ["pocl"], **changes})
    record = run_variant(spec, [make_case("normalize", count=70_001)], config)
    if record.worst.cause == "broken_compiler":
        pytest.skip(record.worst.reason)
    return record


def test_a_row_for_each_device_named_like_the_other_back_ends():
    record = run_small(read_variant(NORMALIZE), opencl_devices=["PoCL", "cpu", "abacus"], cpu_threads=1)
    on_pocl, missing = record.results
    assert (on_pocl.status, on_pocl.device) == ("ok", cpu_name())
    facts = record.devices[cpu_name()]
    assert (facts["kind"], facts["threads"]) == ("cpu", 1)
    assert "PoCL" in facts["runtime"]
    assert missing.status == "skipped"
    assert "no device matches 'abacus'; this machine has: " in missing.reason


def test_choice_among_vendors_runtimes_and_duplicates(monkeypatch):
    from kernel_ladder.backends.opencl import choice

    def platform(name, *devices):
        made = SimpleNamespace(name=name)
        made.get_devices = lambda: [
            SimpleNamespace(name=model, type=kind, platform=made, version="OpenCL 1.2", host_unified_memory=shared)
            for model, kind, shared in devices
        ]
        return made

    cpu, gpu = choice.cl.device_type.CPU, choice.cl.device_type.GPU
    platforms = [
        platform("PoCL", ("pthread", cpu, True)),
        platform("PoCL", ("pthread", cpu, True)),
        platform("Intel", ("Core", cpu, True), ("Iris", gpu, True)),
        platform("AMD", ("gfx1100", gpu, False), ("gfx1100", gpu, False)),
        platform("Intel FPGA Emulation Platform", ("Emulation Device", 8, True)),
    ]
    monkeypatch.setattr(choice.cl, "get_platforms", lambda: platforms)
    devices = choice.usable_devices()
    assert list(choice.pick([], devices)) == ["gfx1100"]
    assert list(choice.pick(["GPU"], devices)) == ["Iris", "gfx1100"]
    assert list(choice.pick(["all"], devices)) == [cpu_name(), f"{cpu_name()} (Intel)", "Iris", "gfx1100"]


def test_no_runtime_is_a_skip_that_says_what_to_install(monkeypatch):
    from kernel_ladder.backends.opencl import choice

    monkeypatch.setattr(choice.cl, "get_platforms", list)
    with pytest.raises(choice.Unsupported, match=r"pip install 'pyopencl\[pocl\]'"):
        choice.find_device([], None)


@pytest.mark.parametrize(
    ("old", "new", "status", "cause"),
    [
        ("convert_float4(", "convert_float4(nonsense + ", "failed", "kernel.cl:16:"),
        ("i < count", "i <= count", "incorrect", "wrote past an end of the buffer 'output'"),
        ("const uchar* pixels", "const char* pixels, int extra", "failed", "argument 2 of normalize_uint8"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, status, cause):
    (result,) = run_small(edited_normalize(tmp_path, old, new)).results
    assert result.status == status
    assert cause in result.reason


def test_a_runtime_that_can_build_nothing_is_a_skip(monkeypatch):
    run_small(read_variant(NORMALIZE))
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-no-such-option")
    config = quick_config(opencl_devices=["pocl"])
    (result,) = run_variant(read_variant(NORMALIZE), [make_case("normalize", count=70)], config).results
    assert result.status == "skipped" and "install a newer OpenCL runtime" in result.reason


def test_work_on_the_host_is_on_the_clock(tmp_path):
    folder = shutil.copytree(NORMALIZE, tmp_path / "slow")
    toml = folder / "variant.toml"
    toml.write_text(toml.read_text().replace('host = "kernels.normalize.naive.host"', ""))
    (folder / "host.py").write_text(
        "import time\nfrom kernel_ladder.shipped.normalize.naive.host import Host as Base\n"
        "class Host(Base):\n    def compute(self):\n        time.sleep(0.006)\n        super().compute()\n"
    )
    (result,) = run_small(read_variant(folder, "normalize")).results
    assert result.status == "ok", result.reason
    assert min(result.compute.samples_ms) >= 5


@pytest.mark.gpu
def test_the_gpu_is_the_default_and_has_cudas_name_and_limits():
    case, config = make_case("normalize", count=70_001), quick_config()
    ours, cuda = (
        run_variant(read_variant(folder), [case], config) for folder in (NORMALIZE, NORMALIZE.parent / "naive")
    )
    if ours.devices[ours.results[0].device]["kind"] == "cpu" and "nvidia.icd" not in installed_runtimes()["vendors"]:
        pytest.skip("NVIDIA's OpenCL driver is not installed")
    assert ours.status == "ok", ours.worst.reason
    assert {name: facts["limits"] for name, facts in ours.devices.items()} == {
        name: facts["limits"] for name, facts in cuda.devices.items()
    }


@needs_oclgrind
@pytest.mark.parametrize("spec", variants(backend="opencl"))
def test_no_race_or_bad_access_on_a_device_with_small_work_groups(spec, tmp_path):
    findings, defines = under_oclgrind(spec, tiny_tasks(spec.workload), tmp_path, "--max-wgsize", "32")
    assert (findings, defines["THREADS"]) == ("", 32)


@needs_oclgrind
def test_oclgrind_sees_a_race_that_leaves_the_answer_right(tmp_path):
    start = "const size_t item = get_global_id(0);"
    spec = edited_normalize(tmp_path, start, f"{start} local volatile int last; last = item;")
    assert "data race" in under_oclgrind(spec, tiny_tasks("normalize"), tmp_path)[0]


@needs_oclgrind
def test_work_groups_shrink_to_fit_local_memory(tmp_path):
    spec = read_variant(KERNELS / "gemm" / "opencl")
    assert under_oclgrind(spec, [], tmp_path, "--local-mem-size", str(12 << 10))[1]["THREADS"] == 64
