"""The page, as Chromium shows it."""

import csv
import shutil
from io import BytesIO

import pytest
from PIL import Image
from sample_records import (
    CPU,
    EMULATOR,
    GPU,
    MARKUP,
    checked,
    ladder,
    record,
    result,
    save_run,
    untimed,
)

from kernel_ladder.report import runs
from kernel_ladder.report.page import write_report
from kernel_ladder.report.publishing import build_site, publish_run
from kernel_ladder.report.runs import Run

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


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
    opened.on("pageerror", lambda error: noise.append(str(error)))
    opened.goto(alone.as_uri())
    yield opened
    opened.close()
    assert [entry for entry in noise if not entry.startswith("data:")] == [alone.as_uri()]


def words(locator):
    return " ".join(locator.inner_text().split())


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")


def lines(locator):
    return [words(line) for line in locator.locator("tbody tr:visible").all()]


def test_the_first_screen_says_what_this_is_and_names_kernels_libraries_and_a_ladder(page):
    page.set_viewport_size({"width": 1280, "height": 720})
    box = page.locator(".opening").bounding_box()
    assert box["y"] + box["height"] < 720
    assert words(page.locator(".introduction")).startswith("kernel-ladder checks that kernels give the right answer")
    mlp, gemm, softmax = lines(page.locator(".best-kernels"))
    assert "network" in mlp and mlp.endswith("fused_tensor_core 999 µs – no peer on sgd, fp32 –")
    assert gemm.endswith("tensor_core 500 µs torch_fp16 50.0 µs 0.100× loss on square, fp16 3 lost 1 won, 0 tied")
    assert softmax.startswith("softmax Rows as <b>odds</b>. mine 1.00 ms † reference 3.00 ms 3.00× win †")
    assert lines(page.locator(".ladder"))[-4:] == [
        "naive The idea of naive. 10.0 ms 3.00× †",
        "shared_memory The idea of shared_memory. 2.00 ms 5.00×",
        "streams The idea of streams. 4.00 ms 0.500×",
        "tensor_core (fp16) The idea of tensor_core. 500 µs 8.00×",
    ]
    assert "No GPU" not in words(page.locator("#findings"))


def test_a_term_is_explained_under_the_first_table_that_has_it(page):
    explained = page.evaluate(
        """terms => terms.map(term => {
            const heading = [...document.querySelectorAll('thead th')].find(each => each.textContent == term);
            return heading.closest('.scroll').nextElementSibling.innerText.includes(term + ': ');
        })""",
        ["vs peer", "Rung", "Gain", "Kernel time", "Geometric mean", "vs cpu", "Of limit", "End to end", "Role"],
    )
    assert all(explained)
    unfold(page)
    assert "“Of limit” counts only useful work" in words(page.locator("#rung-gemm-naive"))


def test_the_overview_shows_the_losses(page):
    overview = page.locator("#findings")
    assert overview.locator("img").get_attribute("alt") == "Against the best peer"
    assert lines(overview.locator(".overview")) == [
        "mlp 0 0 0 – – – 1 no peer",
        "gemm 1 0 3 0.473× 0.100× square, fp16",
        "softmax 1 0 0 3.00× † 3.00× † square, fp32",
    ]
    assert "Failed or wrong: gemm/crashes" in words(overview)
    loss, win = (page.get_by_text(text, exact=True).first for text in ("0.500× loss", "3.00× win †"))
    assert len({cell.evaluate("cell => getComputedStyle(cell).color") for cell in (loss, win)}) == 2


def test_what_the_page_says(page):
    headings = page.locator("h2").all_inner_texts()
    assert headings == ["mlp", "gemm", "softmax", "All results", "Skips, failures and flags", "How this was measured"]
    assert "gemm, fp32 1 0 1 1.00× 0.250× 2x64x64, fp32" in words(page.locator(".shapes"))
    unfold(page)
    text = words(page.locator("body"))
    for expected in (
        "sgd (one epoch) m=64, n=64, k=64",
        "Constants, once",
        "456 µs",
        "kernel.cu(3): error",
        "needs capability 9.0",
        "throttled: power cap",
        "m=1: needs whole tiles",
        "(emulated, not ranked)",
        "tensor_core (fp16) takes 1.38× as long as shared_memory (fp32)",
        "Not swept, though the best on some case: shared_memory and tensor_core",
        "20,000 GFLOP/s in fp16 (gemm/torch_fp16 on square)",
        "nvcc 13.0",
        "kernel.c:7 for (k) no: a sum",
    ):
        assert expected in text
    assert text.count("Stale:") == 1
    assert "older rule" not in text


def test_images_load_and_links_lead_somewhere(page):
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 8
    assert min(widths) > 0
    assert (
        page.evaluate(
            "[...document.links].filter(a => !a.download && !document.getElementById(a.hash.slice(1))).length"
        )
        == 0
    )


def test_a_name_leads_to_its_rung_and_the_bar_leads_back(page):
    rung = page.locator(".rung", has_text="The idea of shared_memory.")
    assert not rung.locator(".lesson").is_visible()
    page.get_by_role("link", name="shared_memory").first.click()
    assert 0 < rung.bounding_box()["y"] < 300
    text = words(rung)
    assert "5.00× over naive" in text
    assert "On square, naive: bound by memory (81.0% of the memory ceiling). On square, shared_memory:" in text
    assert (words(rung.locator("del")), words(rung.locator("ins"))) == (
        "-// The kernel of naive.",
        "+// The kernel of shared_memory.",
    )
    rung.locator(".source summary", has_text="tile.cuh").click()
    assert "__global__ void tiled() {}" in words(rung)
    page.get_by_role("link", name="Top").click()
    assert page.evaluate("scrollY") == 0


def test_a_rung_that_overlaps_has_its_timeline(page):
    unfold(page)
    caption = words(page.locator("#rung-gemm-streams figcaption"))
    assert "They add up to 5.00 ms, and took 3.00 ms from first to last." in caption
    table = page.locator("#rung-gemm-streams table").first
    assert table.locator("thead th").all_inner_texts()[-2:] == ["Faster copies save", "Overlap saves"]
    assert lines(table)[0].endswith("4.25 ms 4.00 ms 1.00 ms 750 µs")


def test_results_are_filtered_sorted_and_downloaded(page):
    results = page.locator(".results")
    for name, choice in (("Workload", "gemm"), ("Precision", "fp32"), ("Verdict", "loss")):
        results.get_by_label(name, exact=True).select_option(choice)
    as_they_were = lines(results)
    results.get_by_role("button", name="Kernel time").click()
    times = [" ".join(words(row.locator("td").nth(4)).split()[:2]) for row in results.locator("tbody tr:visible").all()]
    assert times == ["2.00 ms", "4.00 ms", "8.00 ms", "10.0 ms", "30.0 ms", "1.00 s"]
    assert words(results.locator("output")).startswith("6 of ")
    results.get_by_role("button", name="Kernel time").click()
    with page.expect_download() as download:
        results.get_by_role("link", name="Download").click()
    rows = csv.DictReader(download.value.path().read_text(encoding="utf-8").splitlines())
    assert [(row["variant"], row["kernel_ms"]) for row in rows][:3] == [
        ("cpu", "1000"),
        (MARKUP, "30"),
        ("naive", "10"),
    ]
    results.get_by_role("button", name="Kernel time").click()
    assert lines(results) == as_they_were
    page.emulate_media(media="print")
    assert lines(results) == as_they_were, "what was filtered is printed"


def test_sorting_keeps_rows_under_their_device_and_those_without_a_time_last(page):
    unfold(page)
    table = page.locator(".case", has_text="crashes").locator("table")
    table.get_by_role("button", name="Kernel time").click()
    names = [line.split()[0] for line in lines(table)]
    assert names[:6] == ["Sample", "numpy", "cpu", "Sample", "torch_fp16", "tensor_core"]
    assert names[names.index("Sample", 4) - 1] == "crashes"


@pytest.mark.parametrize("width", [360, 1280])
def test_pointing_at_a_mark_gives_its_case_and_value(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    plot = page.locator("#findings .plot")
    mark = plot.locator("i").nth(0)
    mark.hover()
    assert words(plot.locator(".tip")) == "gemm 2x64x64, fp32: 0.250× loss, naive (8.00 ms) against torch (2.00 ms)"
    tip, at = plot.locator(".tip").bounding_box(), mark.bounding_box()
    assert 0 <= tip["x"] <= width - tip["width"]
    with Image.open(BytesIO(page.screenshot())) as screen:
        red, green, _ = screen.convert("RGB").getpixel((at["x"] + 6, at["y"] + 5))
    assert red > 1.5 * green, "the red mark of a loss lies under the pointer"


def test_the_page_reads_without_scripts(browser, report):
    page = browser.new_page(offline=True, java_script_enabled=False)
    page.goto((report / "index.html").as_uri())
    results = page.locator(".results")
    assert page.locator("select, button").count() == 0
    with page.expect_download() as download:
        results.get_by_role("link", name="Download").click()
    assert len(download.value.path().read_text(encoding="utf-8").splitlines()) == 1 + len(lines(results)) > 20
    assert "0.250× loss" in page.locator("#findings .plot i").first.get_attribute("title")


def test_a_checked_result_passes_for_no_measurement(page):
    unfold(page)
    shown = [
        words(line) for line in page.locator("tr", has=page.get_by_role("link", name="emulated", exact=True)).all()
    ]
    assert shown == [
        "emulated checked: right on an emulator, and so not timed",
        f"emulated gemm square checked – – fp32 rung – {EMULATOR}",
    ]
    assert "checked, but not timed" in words(page.locator("body"))


def test_a_phone_shows_every_link_of_the_bar(page):
    page.set_viewport_size({"width": 320, "height": 600})
    for link in page.locator("nav.bar a").all():
        box = link.bounding_box()
        assert 0 <= box["x"] <= 320 - box["width"] and 0 <= box["y"] < 600


def test_users_text_stays_text(page):
    unfold(page)
    assert page.locator("#injected").count() == 0
    assert page.inner_text("body").count(MARKUP) >= 4


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (1280, "screen"), (700, "print")])
def test_the_page_fits(page, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    unfold(page)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate("Math.min(...[...document.images].map(image => image.width))") > 310

    def scrolls(selector):
        return page.eval_on_selector_all(selector, "boxes => boxes.some(box => box.scrollWidth > box.clientWidth)")

    assert scrolls(".scroll") == (width == 360), "only a phone scrolls tables"
    assert not scrolls("pre"), "a comment is cut off"


def test_a_scrolled_table_keeps_its_row_labels(page):
    page.set_viewport_size({"width": 360, "height": 800})
    unfold(page)
    page.eval_on_selector_all(".scroll", "boxes => boxes.forEach(box => box.scrollLeft = 9999)")
    edges = page.eval_on_selector_all(
        ".scroll:not(.opening *) th[scope=row]",
        "cells => cells.map(cell => cell.getBoundingClientRect()).map(at => [at.left, at.right])",
    )
    assert all(left >= 0 and right < 200 for left, right in edges)


def test_print_unfolds_the_results_and_leaves_out_the_sources(page):
    page.emulate_media(media="print")
    assert page.locator("#rung-gemm-streams img").is_visible()
    assert not page.locator("#rung-gemm-streams .source").first.is_visible()


def test_the_first_screen_says_that_a_workloads_only_variant_was_wrong(tmp_path):
    records = [record("mine", untimed("incorrect", "off by one")), record("torch", result(1.0), peer=True)]
    write_report([Run("results", records)], tmp_path / "report")
    assert "none was timed: incorrect" in (tmp_path / "report" / "index.html").read_text()


def test_the_site_names_each_run_and_links_both_ways(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, ms, device in (("before", 2.0, GPU), ("after", 1.0, GPU), ("laptop", 9.0, CPU)):
        timed = result(ms, flops=None, error=0, older_rule=name == "before")
        publish_run(Run("", [record("naive", timed, device=device, created=f"2026-01-0{9 - ms:.0f}")]), name)
    page = browser.new_page(offline=True, viewport={"width": 360, "height": 800})
    page.goto(build_site().resolve().as_uri())
    unfold(page)
    text = words(page.locator("body"))
    assert "gemm square fp32 9.00 ms (naive) 1.00 ms (naive) m=64, n=64, k=64" in text
    assert "naive, square 2.00 ms faster: 1.00 ms" in text
    assert "before (older rule)" in text
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="The full report").nth(1).click()
    assert page.inner_text("h1") == "kernel-ladder report: before"
    assert "ranked by the older rule" in page.inner_text("#findings")
    page.get_by_role("link", name="All runs").click()
    assert page.inner_text("h1") == "kernel-ladder: published runs"


def test_a_run_without_a_gpu_shows_the_published_one_as_not_its_own(tmp_path, monkeypatch):
    published = [record("naive", 2.0), record("naive", 1.0, workload="conv"), record("jax", untimed("failed", "x"))]
    monkeypatch.setattr(runs, "REFERENCE_RUN", save_run(tmp_path / "h100", published))
    with_gpu = Run("results", ladder())
    assert runs.with_reference(with_gpu) == [with_gpu]

    own = [
        record("cpu", 900.0, device=CPU),
        record("mine", checked(), device=EMULATOR),
        record("naive", untimed("skipped", "no driver"), device=""),
    ]
    html = write_report(runs.with_reference(Run("results", own)), tmp_path / "report")[0].read_text()
    opening = html[: html.index("best kernel against")]
    assert "<b>No GPU in this run.</b> Right, and timed: 1 variant. Right on an emulator" in opening
    assert "of speed: gemm/mine. Skipped, and so not checked: 1 variant." in opening
    assert "Not your machine." in html and "Failed or wrong in published h100:" in html
    assert "<td>900 ms (cpu)</td><td>2.00 ms (naive)</td>" in html
    assert "450×" not in html, "no speed-up is taken across machines"
    assert "workload-conv" not in html
    assert GPU not in html[: html.index("</header>")]
    assert "(published h100)" in (tmp_path / "report/plots/h100-gemm-square-ladder.svg").read_text()
