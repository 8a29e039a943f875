"""Time how long the HTML report of 500 layers and a million steps takes to write and to open.

The records are generated, at the steps where the probe would have written them.

Run: python benchmarks/html_report.py   (needs Chromium on PATH)
"""

import math
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from gradsleuth.judge.config import Config
from gradsleuth.probe.observers.series import RESOLUTION
from gradsleuth.probe.schedule import DEEP_GROWTH, MAX_SAMPLE_GAP, SAMPLE_GROWTH
from gradsleuth.report.html.page import render_page
from gradsleuth.report.suggestions import suggested_diffs
from gradsleuth.store import disk, saved
from gradsleuth.trace.file import SUFFIX, Writer
from gradsleuth.trace.loop import Cycle, Tally, Window
from gradsleuth.trace.measures import Activations, Evaluation, Layer, Score
from gradsleuth.trace.models import Group, Optimizer, Param, Update
from gradsleuth.trace.process import Progress

LAYERS, STEPS, VALIDATIONS, OPENINGS = 500, 1_000_000, 1000, 5
# A busy machine stretches the clock far more than it does CPU time.
MEASURES = ("text shown", "charts on the screen drawn", "CPU time of the page's main thread")
FIRST_TEXT = "performance.getEntriesByName('first-contentful-paint')[0]?.startTime"
# Milliseconds from the start of navigation until every chart on the screen is drawn.
WAIT_FOR_CHARTS = """() => new Promise((resolve) => {
  const waiting = () => [...document.querySelectorAll(".chart:not(.drawn)")]
    .some((chart) => chart.getBoundingClientRect().top < innerHeight);
  const check = () => (waiting() ? requestAnimationFrame(check) : resolve(performance.now()));
  check();
})"""


def steps_growing(advance):
    step = 0
    while step < STEPS:
        yield step
        step = max(step + 1, int(advance(step)))


def loss_at(step):
    return 0.2 + 2.1 / (1 + step / 2000) ** 0.5 * random.uniform(0.95, 1.05)


def sizes(ids, scale):
    return tuple(scale * random.lognormvariate(-i / len(ids), 0.3) for i in ids)


def records():
    ids = tuple(range(1, 2 * LAYERS + 1))
    for i in ids:
        kind, shape = ("weight", (256, 256)) if i % 2 else ("bias", (256,))
        yield Param(i, 1, f"blocks.{(i - 1) // 2}.linear.{kind}", shape, "float32")
    yield Optimizer(1, "AdamW", 0, (Group(1e-3, ids),), steps=STEPS, last_step=STEPS)
    for step in steps_growing(lambda step: step + 1 + step // RESOLUTION):
        loss, rate = loss_at(step), 5e-4 * (1 + math.cos(math.pi * step / STEPS))
        width = min(1 + step // RESOLUTION, STEPS - step)
        yield Window(1, step, width, step, loss, loss, loss, (rate,))
    for step in steps_growing(lambda step: min(step * SAMPLE_GROWTH[-1], step + MAX_SAMPLE_GAP)):
        yield Score(1, step, 0, "classes", 64, loss_at(step), 2.3)
    for step in range(STEPS // VALIDATIONS, STEPS + 1, STEPS // VALIDATIONS):
        yield Evaluation(1, 0, step, 1, step, use="scored", script_loss=loss_at(step) + 0.05)
    for step in steps_growing(lambda step: step * DEEP_GROWTH[2_000][-1]):
        yield Update(1, step, ids, *(sizes(ids, scale) for scale in (1e-3, 0.05, 1e-4, 1e-2)))
        weights = ids[::2]
        layers = (
            Layer(
                i,
                "linear",
                0,
                64,
                s,
                s,
                s,
                False,
                "relu",
                0,
                s / 9,
                quantiles=(0, 0, s / 4, s, 2 * s),
            )
            for i, s in zip(weights, sizes(weights, 1.0), strict=True)
        )
        yield Activations(1, step, tuple(layers))
    yield Tally(Cycle(1, 0, backwards=1), STEPS, 0, STEPS - 1)
    yield Progress(STEPS, STEPS, ending="exit")


def opening_seconds(playwright, chromium, path):
    """In a new browser each time, so that no compiled script is cached."""
    browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    page.goto(path.as_uri(), timeout=0)
    charts, text = page.evaluate(WAIT_FOR_CHARTS), page.wait_for_function(FIRST_TEXT).json_value()
    metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
    browser.close()
    return text / 1000, charts / 1000, metrics["ThreadTime"]


def main():
    chromium = shutil.which("chromium") or sys.exit("Chromium is not on PATH")
    random.seed(0)
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        Writer(folder / f"run{SUFFIX}").write(records())
        saved.write_manifest(folder, saved.Manifest(status=0))
        print(f"saved run: {disk.size_of(folder) / 1e6:.1f} MB")
        started, path = time.process_time(), folder / "report.html"
        result = saved.load_result(folder, Config())
        path.write_text(render_page(result, suggested_diffs(result)), encoding="utf-8")
        print(f"page: {path.stat().st_size / 1e6:.1f} MB in {time.process_time() - started:.1f} s")
        openings = [opening_seconds(playwright, chromium, path) for _ in range(OPENINGS)]
        for what, times in zip(MEASURES, zip(*openings, strict=True), strict=True):
            spread = f"{min(times):.2f} to {max(times):.2f}"
            print(f"{what}: median {statistics.median(times):.2f} s ({spread})")


if __name__ == "__main__":
    main()
