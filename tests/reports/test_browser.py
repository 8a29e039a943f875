"""The page in a real browser."""

import shutil

import pytest
from inspecting import NEXT_TOKEN, TEXT, UNNORMALISED, inspected, script
from playwright.sync_api import sync_playwright
from reporting import HEALTHY, MARKUP, MODEL, SETUP, STEPS
from watching import watch_script

from gradsleuth.report.html.inspection import render_inspection_page
from gradsleuth.report.text import printable

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH")]

# The least contrast, as WCAG defines it, of any text on the page against its card.
CONTRAST = """() => {
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((value) => (value / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const ground = light(getComputedStyle(document.querySelector(".panels figure")).backgroundColor);
  const ratios = [...document.querySelectorAll("body :not(script, style)")]
    .filter((node) => [...node.childNodes].some((child) => child.nodeValue?.trim()))
    .map((node) => light(getComputedStyle(node).color));
  if (window.Chart) ratios.push(light(Chart.helpers.color(Chart.defaults.color).rgbString()));
  return Math.min(...ratios.map((text) => Math.max(text / ground, ground / text)));
}"""

# Axes and their labels are grey, so these are the data's.
COLOURED_PIXELS = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const { top } = Chart.getChart(canvas).chartArea;
  const belowLegend = data.subarray(4 * canvas.width * Math.ceil(top));
  return belowLegend.filter((red, at) =>
    at % 4 === 0 && belowLegend[at + 3] > 128 && Math.abs(red - belowLegend[at + 2]) > 60).length;
}"""
AREA = "(canvas) => Chart.getChart(canvas).chartArea"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a page offline and scrolls to each chart. It may not complain, or fetch anything."""
    context, events = browser.new_context(offline=True), []

    # A busy machine can take far longer than Playwright's default to start a page.
    context.set_default_timeout(180_000)

    def open_page(path, scheme="light", width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 720})
        page.emulate_media(color_scheme=scheme)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: events.append(happened))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or events.append(r))
        page.goto(path.as_uri())
        for chart in page.locator(".chart").all():
            chart.scroll_into_view_if_needed()
            chart.and_(page.locator(".drawn")).wait_for()
        return page

    yield open_page
    context.close()
    assert not events


@pytest.fixture
def page_of(tmp_path):
    def write(script):
        (tmp_path / "train.py").write_text(script, encoding="utf-8")
        watch_script(tmp_path / "train.py")[0].save_html(tmp_path / "r.html")
        return tmp_path / "r.html"

    return write


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 1280), ("light", 600)])
def test_a_diagnosis_is_readable(diagnosed, visit, scheme, width):
    page = visit(diagnosed.folder / "r.html", scheme, width)
    assert page.locator(".chart").count() >= 8
    for chart in page.locator(".chart").all():
        assert chart.locator("canvas").evaluate(COLOURED_PIXELS) > 50
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CONTRAST) >= 4.5


def test_the_charts_follow_a_change_of_theme(page_of, visit):
    page = visit(page_of(HEALTHY))
    stroke = "Chart.getChart(document.querySelector('canvas')).data.datasets[0].borderColor"
    light = page.evaluate(stroke)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"(light) => {stroke} !== light", arg=light)


def test_a_drag_zooms_in_and_a_double_click_out(page_of, visit):
    page = visit(page_of(HEALTHY))
    canvas = page.get_by_role("img", name="Loss").locator("canvas")
    canvas.scroll_into_view_if_needed()
    steps = "(canvas) => ['min', 'max'].map((end) => Chart.getChart(canvas).scales.x[end])"
    whole, area, box = canvas.evaluate(steps), canvas.evaluate(AREA), canvas.bounding_box()
    for share, act in ((0.25, page.mouse.down), (0.5, page.mouse.up)):
        page.mouse.move(box["x"] + area["left"] + share * area["width"], box["y"] + 100)
        act()
    assert canvas.evaluate(steps) == pytest.approx([STEPS / 4, STEPS / 2], abs=2)
    canvas.dblclick()
    assert canvas.evaluate(steps) == whole


def test_markup_in_source_names_and_exceptions_stays_text(crashed, visit):
    page = visit(crashed.folder / "r.html")
    assert page.locator("img, a").count() == 0
    assert page.locator(".gs-exception").inner_text().strip() == printable(MARKUP)
    assert printable(MARKUP) in page.locator(".gs-primary").first.inner_text()
    assert "100% é.py" in page.title()


@pytest.mark.parametrize("extra_layers", [0, 9])
def test_markup_in_a_layers_name_stays_text_in_charts(page_of, visit, extra_layers):
    name = "<a href=x>%{y}</a>&lt;"
    model = f"""
model = nn.Sequential()
model.add_module({name!r}, nn.Linear(8, 8))
model.extend([nn.Linear(8, 8) for _ in range({extra_layers})] + [nn.Linear(8, 4)])
{MODEL.splitlines()[1]}
"""
    page = visit(page_of(HEALTHY.replace(SETUP + MODEL, SETUP + model)))
    chart = page.get_by_role("img", name="Gradient norm by layer").last
    area = chart.locator("canvas").evaluate(AREA)
    chart.hover(position={"x": area["left"] + 5, "y": area["top"] + 3})
    assert chart.locator(".readout").inner_text().startswith(name)
    assert page.locator("a").count() == 0


# The darkest and the lightest value in an image, as the browser has decoded it.
SHADES = """(image) => {
  const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
  canvas.drawImage(image, 0, 0);
  const { data } = canvas.getImageData(0, 0, image.naturalWidth, image.naturalHeight);
  const reds = data.filter((_, at) => at % 4 === 0);
  return [Math.min(...reds), Math.max(...reds)];
}"""


@pytest.fixture
def inspection_page(tmp_path):
    def write(source):
        page = render_inspection_page(inspected(tmp_path, source))
        (tmp_path / "r.html").write_text(page, encoding="utf-8")
        return tmp_path / "r.html"

    return write


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 600)])
def test_inspected_images_on_another_scale_look_faded(inspection_page, visit, scheme, width):
    page = visit(inspection_page(script(UNNORMALISED)), scheme, width)
    trained, held = (
        page.locator(f"{n} img").first.evaluate(SHADES) for n in ("#training", "#held-out")
    )

    assert trained[1] - trained[0] > 230 > 70 > held[1] - held[0]
    assert page.locator(".difference").bounding_box()["y"] < 400
    assert page.locator("#confusion td").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CONTRAST) >= 4.5


def test_inspected_tokens_are_marked_and_stay_text(inspection_page, visit):
    source = script(TEXT + f"stoi[{MARKUP!r}] = stoi.pop('three')", NEXT_TOKEN)
    page = visit(inspection_page(source))

    assert page.locator(".tokens mark").first.inner_text() == f" {printable(MARKUP)} four"
    assert page.locator("img, a, script").count() == 0
    assert "(64, 6) int64" in page.locator(".line", has_text="ids.clone()").inner_text()
