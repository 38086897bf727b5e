"""The page, as Chromium shows it."""

import shutil
from dataclasses import replace

import pytest
import yaml
from PIL import Image
from sample_records import CPU, GPU, ladder, profile, record, result, save_run, sweep, timing, untimed
from support import run_cli

from kernel_ladder.report import provenance, runs
from kernel_ladder.report.page import write_report
from kernel_ladder.report.runs import Run
from kernel_ladder.spec.cases import list_cases
from kernel_ladder.spec.config import load_config

MARKUP = "<img src=x id=injected>$_{x$"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    curve = [{"round": epoch, "accuracy": 0.9 + epoch / 100} for epoch in (1, 2, 3)]
    every_column = {"score": {"accuracy": 0.93}, "preparation": timing(0.123), "limit_ms": 1e-6}
    widest = result(0.999, "sgd", transfer_ms=0.123, curve=curve, **every_column)
    records = [
        *ladder(),
        record("torch_compiled_fp16", widest, workload="mlp"),
        record(MARKUP, result(30.0, flags=["throttled: power cap"]), idea=MARKUP, sources={MARKUP: MARKUP}, rung=25),
        record("crashes", untimed("failed", f"kernel.cu(3): error\n{MARKUP}{'x' * 300}")),
        record("hopper", untimed("skipped", "needs capability 9.0"), device=""),
    ]
    sweeps = [sweep("cpu", {10: 1.0, 100: 10.0}, device=CPU), sweep("naive", {10: 4.0, 100: 4.0})]
    profiles = [profile("naive"), profile("streams", source_sha256="0")]
    folder = tmp_path_factory.mktemp("run")
    save_run(folder / "results", records, sweeps, profiles)
    done = run_cli("report", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    return folder / "results/report"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, report, tmp_path):
    """The page alone in a folder, with no network. It must ask for nothing and log nothing."""
    alone = tmp_path / "index.html"
    shutil.copy(report / "index.html", alone)
    opened = browser.new_page(offline=True)
    noise = []
    opened.on("request", lambda request: noise.append(request.url))
    opened.on("console", lambda message: noise.append(message.text))
    opened.goto(alone.as_uri())
    yield opened
    opened.close()
    assert [entry for entry in noise if not entry.startswith("data:")] == [alone.as_uri()]


def test_plots_are_saved_in_both_formats(report):
    names = {path.stem for path in (report / "plots").glob("*.svg")}
    assert names == {path.stem for path in (report / "plots").glob("*.png")}
    gemm = ("square-ladder", "square-transfer", "speed-up", "roofline", "error", "size-sweep-time", "size-sweep-rate")
    assert names >= {"against-the-best-peer", "mlp-sgd-accuracy", *(f"gemm-{kind}" for kind in gemm)}
    assert "the GPU: ≈ 40.0" in (report / "plots/gemm-size-sweep-time.svg").read_text()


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


def test_what_the_page_says(page):
    headings = page.locator("h2").all_inner_texts()
    assert headings == ["Findings", "mlp", "gemm", "Skips, failures and flags", "How this was measured"]
    assert page.locator(".findings li").nth(1).inner_text() == (
        "gemm (square, fp32): the best variant is shared_memory, at 2.00 ms. It takes 2.00× as long as the best peer "
        "(torch), is 500× as fast as sequential C (cpu), is 10.0× as fast as the CPU's best (numpy), and reaches 2.5% "
        "of the physical limit."
    )
    text = page.inner_text("body")
    for expected in (
        "Failed or wrong: gemm/crashes",
        "kernel.cu(3): error",
        "needs capability 9.0",
        "throttled: power cap",
        "(emulated, not ranked)",
        "tensor_core takes 1.38× as long as shared_memory",
        "Gain over shared_memory: 0.500× on square",
        "20,000 GFLOP/s in fp16 (gemm/torch_fp16 on square)",
        "bound by memory",
        "nvcc 13.0",
    ):
        assert expected in text
    assert text.count("Stale:") == 1


def test_images_load_links_lead_somewhere_and_source_opens(page):
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 8
    assert min(widths) > 0
    assert page.evaluate("[...document.links].filter(a => !document.getElementById(a.hash.slice(1))).length") == 0
    rung = page.locator(".rung", has_text="The idea of streams.")
    rung.locator("summary").click()
    assert "int less = 1 < 2;" in rung.locator("pre").inner_text()


def test_users_text_stays_text(page):
    assert page.locator("#injected").count() == 0
    assert page.inner_text("body").count(MARKUP) >= 4


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (1280, "screen"), (700, "print")])
def test_the_page_fits(page, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate("Math.min(...[...document.images].map(image => image.width))") > 320
    hidden = page.evaluate("[...document.querySelectorAll('.scroll')].some(box => box.scrollWidth > box.clientWidth)")
    assert hidden == (width == 360), "only a phone scrolls tables"


def test_a_run_without_a_gpu_shows_the_published_one_as_not_its_own(tmp_path, monkeypatch):
    published = [record("naive", 2.0), record("naive", 1.0, workload="conv")]
    monkeypatch.setattr(runs, "REFERENCE_RUN", save_run(tmp_path / "h100", published))
    with_gpu = Run("results", ladder())
    assert runs.with_reference(with_gpu) == [with_gpu]

    own = [record("cpu", 900.0, device=CPU), record("naive", untimed("skipped", "no driver"), device="")]
    html = write_report(runs.with_reference(Run("results", own)), tmp_path / "report").read_text()
    assert "Not your machine." in html
    assert "<td>900 ms (cpu)</td><td>2.00 ms (naive)</td>" in html
    assert "450×" not in html, "no speed-up is taken across machines"
    assert "workload-conv" not in html
    assert GPU not in html[: html.index("</header>")]
    assert "(published h100)" in (tmp_path / "report/plots/h100-gemm-square-ladder.svg").read_text()


def test_the_resolved_config_gives_the_same_cases():
    config = load_config({"seed": 7, "parameters": {"gemm": {"square": {"m": 96}}}})

    def skipping(cases):
        results = [
            replace(untimed("skipped", "", case.name), parameters=case.parameters, sweep=case.sweep) for case in cases
        ]
        return [record("naive", *results, config={"seed": 7})]

    cases, points = list_cases(config, "gemm")[:2], list_cases(config, "gemm", "sweeps")
    again = load_config(yaml.safe_load(provenance.resolved_config(Run("", skipping(cases), skipping(points)))))
    assert (again["seed"], again["variants"]) == (7, ["naive"])
    assert [case for case in list_cases(again, "gemm") if case.name in again["cases"]] == cases
    assert list_cases(again, "gemm", "sweeps") == points
