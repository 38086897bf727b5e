"""The plots, as files."""

from io import BytesIO
from itertools import combinations
from math import dist

from PIL import Image
from sample_records import (
    record,
    shape,
)

from kernel_ladder.report.page import Sections, write_report
from kernel_ladder.report.runs import Run


def test_plots_are_saved_in_both_formats(report):
    names = {path.stem for path in (report / "plots").glob("*.svg")}
    assert names == {path.stem for path in (report / "plots").glob("*.png")}
    gemm = ("square-ladder", "square-transfer", "speed-up", "roofline", "error", "size-sweep-time", "size-sweep-rate")
    gemm += ("size-sweep-memory", "shapes", "streams-square-timeline")
    assert names >= {"against-the-best-peer", "mlp-sgd-accuracy", *(f"gemm-{kind}" for kind in gemm)}
    assert "naive from ≈ 40.0" in (report / "plots/gemm-size-sweep-time.svg").read_text()


def test_nothing_is_cut_off_at_a_plots_edge(report):
    for path in (report / "plots").glob("*.png"):
        with Image.open(path) as image:
            grey = image.convert("L")
        right, bottom = grey.size
        for edge in (
            (0, 0, 1, bottom),
            (right - 1, 0, right, bottom),
            (0, 0, right, 1),
            (0, bottom - 1, right, bottom),
        ):
            assert grey.crop(edge).getextrema()[0] > 200, path.name


def test_marks_with_the_same_value_do_not_cover_each_other():
    alike = [record(f"v{n}", 1.0, rung=n) for n in range(6)]
    shapes = [record(name, *(shape(1.0, m) for m in range(9)), peer=name == "torch") for name in ("own", "torch")]
    sections = Sections([Run("", alike, shapes=shapes)])
    for name, count in (("against-the-best-peer", 9), ("gemm-roofline", 6)):
        plot = sections.gallery.plots[name]
        with Image.open(BytesIO(plot.png)) as image:
            places = [(x * image.width / 100, y * image.height / 100) for x, y, _ in plot.marks]
        assert len(places) == count
        assert min(dist(*pair) for pair in combinations(places, 2)) > 10, "a mark is 9 pixels wide"


def test_hundreds_of_workloads_get_one_plot(tmp_path):
    sides = (("mine", False), ("reference", True))
    records = [
        record(name, 1.0 + peer * n / 50, workload=f"w{n}", peer=peer) for n in range(200) for name, peer in sides
    ]
    (page,) = write_report([Run("results", records)], tmp_path)
    assert [path.name for path in (tmp_path / "plots").glob("*.svg")] == ["against-the-best-peer.svg"]
    assert page.read_text().count('id="rung-') == 400
