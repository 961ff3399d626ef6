import re
import shutil

import pytest

from made_up_results import lookalikes, pair, probes, stack, table
from stackshake.site.folder import write_folder
from stackshake.site.publish import site_files

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")]
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

OLD_TO_MID = 'td a[href^="#pair-old+mid"]'


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a published page from its file. It may ask for nothing else, and raise no error."""
    index = (tmp_path / "index.html").as_uri()
    pages, faults = [], []

    def visit(view="", cells=None, **options):
        write_folder(tmp_path, site_files(cells or table(), "A table"))
        page = browser.new_page(offline=True, **options)
        page.on("request", lambda request: request.url.startswith(index) or faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(index + view)
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture(params=[0, 1000], ids=["as-a-large-table", "as-a-small-table"])
def either_size(request, monkeypatch):
    monkeypatch.setattr("stackshake.site.page.FOLD_ABOVE", request.param)


@pytest.mark.parametrize("script", [True, False])
def test_a_cell_opens_and_has_a_link_of_its_own(visit, script, either_size):
    page = visit(java_script_enabled=script)
    expect(page.locator(".grid td a:visible")).to_have_count(9)
    expect(page.locator("article:visible")).to_have_count(0)
    page.click(OLD_TO_MID)
    linked = visit("#" + page.url.partition("#")[2], java_script_enabled=script)
    for text in ("Broke at stateless-group", "Cause", "Fix", "waiting in barrier", "--only old+mid"):
        assert text in linked.inner_text("article:visible")
    linked.click("article:visible .close")
    expect(linked.locator("article:visible")).to_have_count(0)


def test_typed_versions_get_an_answer_that_the_url_keeps(visit, either_size):
    page = visit()
    page.fill("[name=q]", "vLLM==0.8.5 with torch2.6")
    page.fill("[name=server]", "accelerator=cuda arch=x86_64 vllm=0.11.0 torch=2.8.0+cu128 driver=570.1")
    page.reload()
    expect(page.locator(".grid td a:visible")).to_have_count(1)
    expect(page.locator("#answer")).to_contain_text(re.compile("fail.*Nearest.*trainer → mid", re.S))
    expect(page.locator("#answer")).not_to_contain_text("was not tested")
    page.click("[type=reset]")
    expect(page.locator(".grid td a:visible")).to_have_count(9)
    assert "?" not in page.url


@pytest.mark.parametrize(
    ("query", "nearest"), [("vllm 0.1", "old"), ("vllm 0.12", "mid"), ("vllm 0.35 trl 1", "new")]
)
def test_untested_versions_are_called_that(visit, query, nearest):
    page = visit(f"?q={query}")
    expect(page.locator("#answer")).to_contain_text("was not tested")
    expect(page.locator(".card > a").first).to_have_text(nearest)


def test_verdict_and_hardware_filter(visit):
    page = visit("?verdict=partial")
    expect(page.locator("td a:visible")).to_have_count(2)
    page.select_option("[name=hardware]", label="CUDA: no accelerator, x86_64")
    expect(page.locator("td a:visible")).to_have_count(1)
    page.select_option("[name=verdict]", "pass")
    expect(page.locator("#answer")).to_contain_text("No cell fits")


def test_the_keyboard_reaches_opens_and_closes_a_cell(visit):
    page = visit()
    page.focus('td a[href^="#stack-new"]')
    for key in ("Tab", "ArrowDown", "ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("article:visible")).to_be_focused()
    expect(page.locator("article:visible h2")).to_have_text("trainer old server mid")
    page.keyboard.press("Escape")
    expect(page.locator("article:visible")).to_have_count(0)
    expect(page.locator(OLD_TO_MID)).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator(".grid a:focus")).to_have_count(0)


def _luminance(colour):
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in colour]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_verdict_is_legible_and_only_pass_is_green(visit, scheme):
    page = visit(color_scheme=scheme)

    def colour(selector, name):
        value = page.eval_on_selector(selector, f"node => getComputedStyle(node).{name}")
        if value == "rgba(0, 0, 0, 0)":
            return colour("body", name)
        return [int(part) / 255 for part in re.findall(r"\d+", value)]

    assert (_luminance(colour("body", "backgroundColor")) < 0.1) == (scheme == "dark")
    for verdict in ("pass", "partial", "fail", "unbuildable", "untested", "error"):
        ink, fill = (colour(f".chip.{verdict}", name) for name in ("color", "backgroundColor"))
        dark, light = sorted(map(_luminance, (ink, fill)))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, verdict
        assert any(green > max(red, blue) for red, green, blue in (ink, fill)) == (verdict == "pass")


def test_a_phone_scrolls_the_tables_and_not_the_page(visit):
    names = [f"a-long-name-for-stack-number-{number}" for number in range(12)]
    cells = [*map(stack, names), *(pair(a, b) for a in names for b in names)]
    page = visit(cells=cells, viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(".grid a").last.click()
    assert page.eval_on_selector("article:target", "node => node.scrollWidth") <= 360


def test_hostile_text_runs_nothing(visit, either_size):
    text = """"'></pre></noscript></script><img src=x onerror="window.ran=1"><script>window.ran=1</script>"""
    results = probes({text: "fail"}, log=text, detail=text)
    page = visit(cells=[stack(text, "fail", probes=results, versions={text: text}), pair(text, text)])
    page.fill("[name=q]", text)
    page.click(".card > a")
    expect(page.locator("article:visible pre")).to_have_text(text)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


@pytest.mark.parametrize(
    ("query", "stacks", "told"),
    [
        ("numpy==2.3", "d", "numpy 2.3.0"),
        ("Transformers 5", "b", "transformers 5.0.0"),
        ("peft", "c", "peft 0.17.0"),
        ("six", "abcd", "six 1.17.0"),
        ("nvidia-nccl-cu12", "abcd", "nvidia-nccl-cu12 2.27.3"),
        ("nvidia_nccl_cu12 2.27 numpy2.3", "d", "nvidia-nccl-cu12 2.27.3"),
    ],
)
def test_the_filter_can_be_asked_about_any_package(visit, query, stacks, told):
    page = visit(cells=lookalikes())
    page.fill("[name=q]", query)
    rows = page.locator(".stacks tbody tr:visible").all()
    assert "".join(row.get_attribute("data-stack") for row in rows) == stacks
    assert all(told in row.inner_text() for row in rows)
    assert "was not tested" not in page.inner_text("#answer")
