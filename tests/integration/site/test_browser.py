import functools
import random
import re
import shutil

import pytest

from made_up_results import CPU, lookalikes, neighbours, pair, probes, stack, table, with_trl
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.run import CheckOptions
from stackshake.questions.read import CheckArguments, read_question
from stackshake.questions.reply import reply_from
from stackshake.site import page as site_page
from stackshake.site.answers import BREAKING, STATUSES
from stackshake.site.publish import site_files
from stackshake.site.questions import GRIDS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")]
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

OLD_TO_MID = 'td a[href^="#pair-old+mid"]'


def _html(cells):
    return site_files(cells, "A table")["index.html"]


@functools.cache
def _usual_html(fold_above):
    return _html(table())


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
        html = _html(cells) if cells else _usual_html(site_page.FOLD_ABOVE)
        (tmp_path / "index.html").write_text(html, encoding="utf-8")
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
    page.locator(".stacks").first.locator("td a").last.focus()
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
    for status in STATUSES.keys() - {"unknown"}:
        ink, fill = (colour(f".key .as-{status}", name) for name in ("color", "backgroundColor"))
        dark, light = sorted(map(_luminance, (ink, fill)))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, status
        assert any(green > max(red, blue) for red, green, blue in (ink, fill)) == (status == "pass")
    assert len(set(page.locator(".key .range").all_inner_texts())) == len(STATUSES)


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
    assert "".join(sorted(row.get_attribute("data-stack") for row in rows)) == stacks
    assert all(told in row.inner_text() for row in rows)
    assert "was not tested" not in page.inner_text("#answer")


def _typed_inputs():
    """Each is the trainer's text and the server's: some as people write them, and a draw from each grid."""
    yield from ((text, "") for text in ("vllm 0.11.0 torch 2.6.0", "vLLM==0.11 pytorch 2.6.0+cu124"))
    yield from (
        (text, "")
        for text in ("vllm 0.14 ms-swift 3.9", "trl==0.27.2, vllm==0.14.0", "trl 0.28.0 vllm 0.14.0")
    )
    yield from (("vllm-ascend 0.11.0 torch-npu 2.5.1", ""), ("vllm 0.8.5.post1", "vllm 0.11"))
    yield from ((f"vllm {vllm} torch 2.9", "") for vllm in ("0.11.0", "0.12", "0.14"))
    yield from (("vllm-ascend 0.11.0 vllm 0.11", ""), ("torch-npu 2.7.1 torch 2.7", ""))
    draw = random.Random(1)
    for grid in GRIDS:
        for point in draw.choices(list(grid.points()), k=12 if grid.all_keys[1:] else 2):
            sides = ((side or {}).items() for side in grid.sides(point))
            yield tuple(" ".join(f"{key.replace('_', '-')}=={each}" for key, each in side) for side in sides)


_TYPE_EACH = """inputs => inputs.map(([mine, theirs]) => {
  const form = document.forms.filters;
  [form.q.value, form.server.value] = [mine, theirs];
  form.dispatchEvent(new Event("input"));
  const card = document.querySelector("#answer .check:not(.unanswered)");
  const instead = [...document.querySelectorAll("#answer .instead")].map(node => node.textContent);
  return card && [card.dataset.status, instead, card.textContent];
})"""


def test_the_page_and_the_terminal_give_the_same_answer_and_nearest_set(visit):
    cells = [*table(), with_trl("0.28.0", "0.14.0", "fail", framework="fail")]
    inputs = list(_typed_inputs())
    offered = 0
    for (mine, theirs), shown in zip(inputs, visit(cells=cells).evaluate(_TYPE_EACH, inputs), strict=True):
        question = read_question(CheckArguments(words=(mine,), server=theirs or None))
        reply = reply_from(
            question, CheckOptions(reach="shipped", records=Records([*bundled_cells(), *cells]))
        )
        found, near = reply.outcome.check, reply.nearest
        assert shown, (mine, theirs)
        status, instead, text = shown
        said = "breaks" if status in BREAKING else "unknown" if status == "unknown" else "no-known-problem"
        assert (said, instead) == (found.answer, list(map(str, near))), (mine, theirs)
        assert all(each.detail[:80] in text for each in found.findings[:1]), (mine, theirs)
        offered += bool(near)
    assert offered > len(inputs) / 3


def test_the_closest_tested_stack_is_of_the_same_accelerator(visit):
    npu = stack("npu", accelerator="ascend", hardware=CPU, versions={"vllm": "0.11.0", "torch": "2.7.1"})
    page = visit(cells=[*table(), npu])
    for text, stacks in [("torch 2.6.0", {"mid"}), ("torch 2.7.1", {"mid"}), ("torch 2.6.0 ascend", {"npu"})]:
        page.fill("[name=q]", f"vllm 0.11.0 {text}")
        assert {
            row.get_attribute("data-stack") for row in page.locator(".stacks tbody tr:visible").all()
        } == stacks


@pytest.mark.parametrize(
    "text", ["vllm 0.999.0", "trl 1.5.0 vllm 0.14.0 transformers 4.57.6", "trl 1.5.0 vllm 0.14.0 on ascend"]
)
def test_versions_without_a_stored_answer_get_the_command_and_no_guess(visit, text):
    card = visit(f"?q={text}").locator("#answer .check")
    expect(card).to_have_attribute("data-status", "unknown")
    expect(card.locator(".command")).to_have_text(f'stackshake check "{text}"')


def test_a_tested_stack_without_the_framework_never_answers_for_it(visit):
    page = visit("?q=trl+1.20.0+vllm+0.35.0")
    expect(page.locator("#answer .card").first).to_contain_text("run without trl")
    page.fill("[name=q]", "trl 0.23.1 vllm 0.35.0 torch 2.14.0")
    expect(page.locator("#answer")).to_contain_text(re.compile("a part of it breaks.*GuidedDecodingParams"))
    expect(page.locator("#answer .card")).to_have_count(0)
    expect(page.locator("#answer .instead").first).to_be_visible()


def test_one_release_shows_its_ranges_and_a_range_its_reason(visit):
    page = visit(
        "?q=trl+0.23.1", [with_trl("0.23.1", "0.11.2", "partial", framework="pass", nccl="untested")]
    )
    expect(page.locator("#take")).to_be_hidden()
    expect(page.locator(".ranges .row:visible")).to_have_count(1)
    page.click(".row:visible .as-partial")
    measured = "measured: partial trl 0.23.1 vllm 0.11.2.*nccl did not run"
    expect(page.locator("#reason")).to_contain_text(re.compile(measured))
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    told = "not measured trl 0.23.1 vllm.*vllm 0.11.2.*read from source.*GuidedDecodingParams"
    expect(page.locator("#reason")).to_contain_text(re.compile(told))
    page.keyboard.press("Escape")
    expect(page.locator("#reason")).to_be_empty()


def test_the_page_of_the_shipped_results_is_small_and_each_boundary_leads_to_its_case(visit, tmp_path):
    page = visit(cells=bundled_cells(), viewport={"width": 360, "height": 700})
    assert (tmp_path / "index.html").stat().st_size < 2_000_000
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#take .command").first.bounding_box()["y"] < 700
    page.locator("#take button").first.click()
    assert page.evaluate("getSelection().toString()").startswith("pip install trl==")
    page.locator(".boundaries li:has(.source) a").first.click()
    page.wait_for_url(re.compile(r"\?q="))
    expect(page.locator("#answer .check")).to_have_attribute("data-status", "breaks")
    page.click("[type=reset]")
    page.locator(".boundaries li:has(.measured) a").first.click()
    expect(page.locator("article:visible")).to_contain_text("Broke at")


def test_few_pairs_among_many_stacks_are_listed_by_trainer_and_can_be_asked_for(visit):
    page = visit(cells=neighbours([f"9.{n}.0" for n in range(12)], {"9.3.0": "store"}))
    expect(page.locator(".pairs tbody tr")).to_have_count(12)
    page.fill("[name=q]", "v9.3.0")
    page.fill("[name=server]", "v9.2.0")
    expect(page.locator(".pairs a:visible")).to_have_text(["✗ fail store"])
