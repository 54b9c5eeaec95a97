"""Use the page as people do: with a mouse on a laptop, with a finger on a phone, and with keys alone."""

import json
from pathlib import Path

import pytest

import sidecar as api
from sidecar.report.analysis.opening import Opener
from sidecar.report.analysis.part import Part
from sidecar.report.render.page import report_page, templating
from tests.conftest import FIXTURES, RELEASED
from tests.report.render.conftest import SCREENS, scrolls_sideways, smallest_text, tooltip
from tests.support.exports import Export
from tests.support.program import Program
from tests.support.recordings import recorded


def running_ahead(name="batch"):
    """The CPU launches twelve steps in half a millisecond, and the GPU takes 10 ms for each."""
    program = Program()
    for number in range(12):
        with program.range("step"), program.range(name.format(100 + number)):
            program.launch("first", 4000)
            program.launch("second", 5998)
    program.wait()
    return program.export.save()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return tooltip(page)


def test_the_keys_choose_a_step_name_its_kernels_and_zoom_to_a_ranges_work(visit):
    page = visit(running_ahead(), **SCREENS["laptop"])
    assert press(page, "Tab").startswith("GPU busy")
    assert press(page, "Tab", "ArrowRight", "ArrowRight").startswith("Step 3: 10 ms")
    page.keyboard.press("Enter")
    page.locator("#view", has_text="11 ms of").wait_for()
    assert press(page, "ArrowDown", "ArrowDown", "ArrowDown").startswith("step: first, 4 ms")
    assert press(page, "ArrowRight").startswith("step: second, 6 ms")

    said = press(page, "0", "ArrowUp", "End", "ArrowLeft")
    assert said.startswith("batch #11: 22 us on the CPU") and "Its work on the GPU spans 10 ms, from 101" in said
    page.locator("#view", has_text="120 ms of").wait_for()
    page.keyboard.press("Enter")
    page.locator("#view", has_text="11 ms of").wait_for()
    page.keyboard.press("Escape")
    assert page.locator("#pointed").is_hidden()
    canvas = page.locator("canvas")
    canvas.hover(position={"x": 400, "y": 140})
    assert tooltip(page).startswith("step: first, 4 ms")


def test_a_finger_names_first_and_zooms_next_and_the_text_is_readable(visit):
    page = visit(running_ahead(), **SCREENS["phone"])
    assert (smallest_text(page) >= 12, scrolls_sideways(page)) == (True, False)
    step = page.locator("#steps g").nth(4)
    step.tap()
    assert tooltip(page) == "Step 5: 10 ms (steady)\nTap again to see it in the timeline."
    assert page.inner_text("#view") == "120 ms of 120 ms"
    step.tap()
    page.locator("#view", has_text="11 ms of").wait_for()
    canvas = page.locator("canvas")
    canvas.tap(position={"x": 280, "y": 195})
    assert tooltip(page).startswith("step: second, 6 ms")

    y = canvas.bounding_box()["y"] + 100
    screen = page.context.new_cdp_session(page)
    for kind, places in (("touchStart", (150, 200)), ("touchMove", (100, 300)), ("touchEnd", ())):
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x in places]})
    page.locator("#view", has_text="2.75 ms of").wait_for()


@pytest.mark.thorough
def test_a_timeline_that_slides_under_the_pointer_does_not_take_the_wheel(visit):
    page = visit(running_ahead(), **SCREENS["laptop"])
    page.click("#in")
    page.locator("#view", has_text="30 ms of").wait_for()
    page.evaluate("scrollTo(0, 0)")
    page.mouse.move(600, 300)
    page.locator("canvas").evaluate("canvas => scrollTo(0, canvas.getBoundingClientRect().top - 280)")
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, -100)
    page.wait_for_function(f"() => scrollY < {before}")
    assert page.inner_text("#view") == "30 ms of 120 ms"


@pytest.mark.thorough
def test_a_table_keeps_its_order_and_filter_through_a_reload_and_says_when_nothing_matches(visit):
    export = Export()
    for at in range(12):
        export.kernel(at * 10**6, at * 10**6 + 1000 * (at + 1), -1, name=f"kernel_{at:02}")
    page = visit(export.save())
    kernels = page.locator("section:has(h2:text-is('Kernels'))")
    for _ in range(2):
        kernels.get_by_role("button", name="Median").click()
    kernels.locator("input").fill("_1 KERNEL")
    page.reload()
    assert kernels.locator("td:first-child:visible").all_inner_texts() == ["kernel_10", "kernel_11"]
    kernels.locator("input").fill("gemm")
    assert kernels.locator(".no-match").inner_text() == 'No row has "gemm".'


@pytest.mark.thorough
def test_a_notebooks_frame_sorts_and_names_too(visit):
    trace = running_ahead()
    page = visit(trace)
    page.goto("about:blank")
    page.set_content(api.open(trace)._repr_html_())
    frame = page.frame_locator("iframe")
    frame.get_by_role("button", name="Median", exact=True).click()
    frame.locator("#steps g").nth(2).hover()
    assert frame.locator("#pointed").inner_text().startswith("Step 3")


@pytest.mark.thorough
@pytest.mark.parametrize("screen", SCREENS)
def test_the_keys_read_the_rates_of_dram(nsys, visit, screen):
    page = visit(FIXTURES / "unlike-models.nsys-rep", **SCREENS[screen])
    page.locator("canvas").focus()
    assert "GB/s read" in press(page, *["ArrowDown"] * 12, "ArrowRight")
    assert not scrolls_sideways(page)


@pytest.mark.thorough
@pytest.mark.parametrize("mode", ["watch", "hot", "memory"])
def test_every_key_works_on_every_kind_of_page(nsys, visit, mode):
    page = visit(RELEASED / "bundles" / mode, **SCREENS["phone"])
    page.locator("canvas").focus()
    for key in ("End", "Home", "+", "PageDown", "Shift+ArrowRight", "ArrowLeft", *["ArrowDown", "Enter"] * 10, "0"):
        assert press(page, key)
    assert not scrolls_sideways(page)


def bands(html, title):
    data = json.loads(html.partition('id="data">')[2].partition("</script>")[0])
    lane = next(lane for lane in data["lanes"] if lane["title"].startswith(title))
    return [(data["names"][name], number) for name, number in zip(lane["name"], lane["number"], strict=True)]


def test_a_part_says_so_and_its_ranges_keep_their_numbers_and_names():
    trace = Path(running_ahead("batch {}"))
    analysis = Opener(part=Part(steps=(5, 7))).open(trace)
    html = report_page.render(analysis)
    assert bands(html, "Steps") == bands(html, "Ranges") == [("step", 5), ("step", 6), ("step", 7)]
    assert bands(html, "Inner ranges") == [("batch 104", 0), ("batch 105", 0), ("batch 106", 0)]
    said = "This is a part of the capture: steps 5 to 7, from 0.041 s to 0.071 s. All its GPU work runs from 0.001 s"
    assert html.count(said) == 1
    assert Opener().open(trace).summary.part is None


def test_a_full_name_is_whole_or_says_what_is_left_out():
    export = Export()
    whole = f"void a::long_one<{'T, ' * 2000}last>(int)"
    export.kernel(0, 10, -1, name=whole)
    export.kernel(20, 30, -1, name="void a::huge(" + "x" * (templating.LONGEST_TEXT + 1000 - 14) + ")")
    html = report_page.render(Opener().open(Path(export.save())))
    assert "T, last&gt;(int)</code>" in html
    assert "x... (1,000 more characters are left out)</code>" in html


def test_a_causes_source_line_is_not_broken_where_it_has_room(visit):
    source = visit(recorded("slow"), **SCREENS["laptop"]).locator("#causes pre").first
    count_lines = "e => { const text = new Range(); text.selectNodeContents(e); return text.getClientRects().length }"
    assert (source.inner_text(), source.evaluate(count_lines)) == ("torch.cuda.empty_cache()", 1)
