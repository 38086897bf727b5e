"""Records on disk. The files in records/ are as earlier releases wrote them, and never change."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from sample_records import GPU, checked, record, result, untimed

from kernel_ladder.errors import InputError
from kernel_ladder.measure.record import Record

RELEASED = Path(__file__).with_name("records")


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_record_opens_whole_and_survives_both_ways_of_saving(version, tmp_path):
    path = RELEASED / f"version_{version}.json"
    stored, opened = json.loads(path.read_bytes()), Record.load(path)
    held = asdict(opened) | {"format_version": version, "status": opened.status, "reason": ""}
    for old, new in zip(stored.pop("results"), held["results"], strict=True):
        assert old.items() <= new.items()
    assert stored.items() <= held.items()

    opened.save(tmp_path / "alone.json")
    opened.save_in_run(tmp_path / "run/shapes/w/v.json", tmp_path / "run")
    assert Record.load(tmp_path / "alone.json") == Record.load(tmp_path / "run/shapes/w/v.json") == opened


def test_version_1_gets_a_kernel_time_a_unit_and_its_disturbance():
    results = [each for each in Record.load(RELEASED / "version_1.json").results if each.status == "ok"]
    assert all(each.older_rule and each.kernel == each.compute for each in results)
    assert {(each.unit, each.device_kind) for each in results} == {("epoch", "gpu")}
    assert any(each.disturbed.startswith("other programs kept") for each in results)


def test_a_record_is_self_contained_with_a_result_on_a_line():
    made = record("naive", result(1.0), result(2.0, "ragged"))
    stored = json.loads(made.to_json())
    assert (stored["format_version"], stored["sources"]) == (2, made.sources)
    lines = [line.rstrip(",") for line in made.to_json().splitlines() if '"case"' in line]
    assert [json.loads(line) for line in lines] == stored["results"]


def test_a_run_stores_each_source_once_and_notices_its_loss(tmp_path):
    run, shared = tmp_path / "run", "// é\r\nint x;"
    for name in ("a", "b"):
        record(name, 1.0, sources={f"{name}.h": shared}).save_in_run(run / f"gemm/{name}.json", run)
    (source,) = (run / "sources").iterdir()
    assert Record.load(run / "gemm/b.json").sources == {"b.h": shared}

    copy = Path(shutil.copy(run / "gemm/a.json", tmp_path))
    source.write_text("int y;")
    for path in (copy, run / "gemm/a.json"):
        with pytest.raises(InputError, match=rf"a\.json .*sources/{source.name} is missing or edited"):
            Record.load(path)


def test_paths_are_written_relative_and_sources_as_they_are(tmp_path, monkeypatch):
    home = tmp_path / "max"
    (work := home / "my work").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(work)
    others = f"{home}ine/a.h, /mnt{home}/b.h, {home}.old/c.h, float max, 3 GB/s"
    made = record(
        "mine",
        replace(untimed("failed", f"{work}/k.cu(3): in '{home}/lib/a.h'; {others}"), parameters={"x": work / "x.npy"}),
        config={"kernel_dirs": [str(work)]},
        devices={GPU: {"flags": f"-I{home}/include"}},
        sources={"k.cu": f"float max; // {work}"},
    )
    stored = json.loads(made.to_json())
    assert stored["reason"] == stored["results"][0]["reason"] == f"./k.cu(3): in '~/lib/a.h'; {others}"
    assert (stored["results"][0]["parameters"], stored["config"]) == ({"x": "./x.npy"}, {"kernel_dirs": ["."]})
    assert (stored["devices"][GPU], stored["sources"]) == ({"flags": "-I~/include"}, made.sources)


def test_a_checked_result_never_has_a_time():
    made = record("naive", checked(), untimed("skipped", "too large", "huge"))
    assert Record.from_json(made.to_json(), "r.json") == made
    assert (made.status, made.is_failure) == ("checked", False)
    with pytest.raises(InputError, match="only checked, but has a kernel time"):
        Record.from_json(record("naive", result(1.0, status="checked")).to_json(), "r.json")
