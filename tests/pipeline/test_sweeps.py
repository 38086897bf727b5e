from support import CACHE_DIR, REPOSITORY, run_cli


def test_sweeps_alone_in_an_empty_folder_give_a_report(tmp_path):
    settings = ["workloads=gemm", "variants=cpu", "exclusive=false", f"cache_dir={CACHE_DIR}"]
    quick = REPOSITORY / "config/quick.yaml"
    done = run_cli("run", "sweeps", "--configfile", quick, "--config", *settings, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "results/sweeps/gemm/cpu.json").is_file()
    assert list((tmp_path / "results/report/plots").glob("gemm-size*.svg"))
