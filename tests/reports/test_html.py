"""What the page holds. test_browser.py checks how it behaves."""

import json
import re
from html.parser import HTMLParser

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import HEALTHY, LOOP, MARKUP, MODEL, SETUP, STALE_LOOP, STEPS, result_with
from watching import watch_script

from gradsleuth.report.html.inline import render_inline
from gradsleuth.report.html.page import render_page
from gradsleuth.report.text import printable


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.figures = [], "", {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        if self.cdata_elem is None:
            self.text += data
        elif self.tags[-1] == ("script", ["id", "type"]):
            self.figures = {figure["title"]: figure for figure in json.loads(data)}

    def lines(self, title):
        return {line["name"]: line for line in self.figures[title]["lines"]}


def page_of(folder, script):
    (folder / "train.py").write_text(script)
    watch, _ = watch_script(folder / "train.py")
    watch.save_html(folder / "r.html")
    return Page((folder / "r.html").read_text(encoding="utf-8"))


def test_a_healthy_run_has_its_charts(tmp_path):
    page, script = page_of(tmp_path, HEALTHY), {}
    exec(HEALTHY, script)
    lines = page.lines("Loss")
    assert f"No findings in {STEPS} steps." in page.text
    assert lines["unsmoothed"]["y"][-1] == pytest.approx(script["loss"].item(), 1e-3)
    assert lines["validation"]["y"][-1] == pytest.approx(script["held_out"], 1e-3)
    shares = script["y"][:600].bincount() / 600
    entropy = -(shares * shares.log()).sum().item()
    assert lines["constant prediction"]["y"][0] == pytest.approx(entropy, abs=0.05)
    assert set(page.lines("Learning rate")["learning rate"]["y"]) == {0.1}
    for title in ("Gradient norm by layer", "Update size by layer", "Signal by layer"):
        assert list(page.lines(title)) == ["layer 0", "layer 2"]


def test_the_boxes_are_quantiles_of_the_activations(tmp_path):
    boxes, script = page_of(tmp_path, HEALTHY).figures["Activations by layer"], {}
    exec(SETUP + MODEL, script)
    hidden = script["model"][:2](script["x"][torch.randperm(600)[:30]])
    expected = hidden.quantile(torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95])).tolist()
    assert boxes["moments"]["step 1"][0] == pytest.approx(expected, abs=0.15)


def test_a_summed_loss_is_drawn_on_the_scale_of_the_baseline(tmp_path):
    loop = LOOP.replace("y[rows])", "y[rows], reduction='sum')")
    lines = page_of(tmp_path, SETUP + MODEL.replace("0.1", "0.003") + loop).lines("Loss")
    assert lines["training"]["y"][0] == pytest.approx(lines["constant prediction"]["y"][0], 0.2)


def test_a_loss_that_is_lost_is_marked_where_it_went(tmp_path):
    loop = LOOP.replace("loss.backward()", "(loss + (2.5 - epoch + 0 * loss).log()).backward()")
    marks = page_of(tmp_path, SETUP + MODEL + loop).figures["Loss"]["marks"]
    assert [mark["x"] for mark in marks if mark["label"] == "loss is NaN"] == [61]


def test_many_layers_become_a_heatmap(tmp_path):
    deep = MODEL.replace("nn.ReLU(),", "*(nn.Linear(32, 32) for _ in range(9)),")
    figure = page_of(tmp_path, SETUP + deep + LOOP).figures["Gradient norm by layer"]
    assert figure["layers"] == [f"layer {index}" for index in range(11)]
    assert {len(row) for row in figure["values"]} == {len(figure["steps"])}


def test_without_a_re_run_an_edit_is_only_suggested(tmp_path):
    page = page_of(tmp_path, SETUP + MODEL + STALE_LOOP)
    assert re.search(r"not tested.*\+ +optimizer.zero_grad\(\)", page.text, re.DOTALL)
    assert [mark["label"] for mark in page.figures["Loss"]["marks"]] == ["missing-zero-grad"]


def test_no_training_is_said_so(tmp_path):
    page = page_of(tmp_path, SETUP)
    assert "No training was seen" in page.text and "No findings" not in page.text


def test_a_diagnosis_shows_its_proof_again_from_the_saved_run(diagnosed, report, tmp_path):
    report(diagnosed.folder, "--html", tmp_path / "again.html")
    html = (diagnosed.folder / "r.html").read_text(encoding="utf-8")
    page, again = Page(html), Page((tmp_path / "again.html").read_text(encoding="utf-8"))
    assert (page.text, page.figures) == (again.text, again.figures)
    order = ["missing-zero-grad", "The edit that was re-run", "before and after", "The run"]
    order += ["Rate sweep", "Overfit test", "Checklist"]
    assert re.search(".*".join(order), page.text, re.DOTALL)
    before, after = (line["y"] for line in page.lines("Error rate before and after").values())
    assert sum(after[-10:]) < sum(before[-10:])
    assert [mark["x"] for mark in page.figures["Rate sweep"]["marks"]] == [0.1]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from([*MARKUP.split(), *"<>\"'&", "<!--", "{{1}}"]), min_size=1))
def test_no_text_changes_the_structure_of_a_report(parts):
    def pages(text):
        result = result_with(text, text, f"/project/a{text}.py")
        diff = f"--- a\n+++ a\n@@ -1 +1 @@\n+{text}\n"
        return Page(render_page(result, [diff])), Page(render_inline(result, [diff]))

    text = "".join(parts)
    for page, plain in zip(pages(text), pages("plain"), strict=True):
        assert page.tags == plain.tags
        assert printable(text) in page.text


def test_no_report_holds_a_training_example(diagnosed):
    page, script = Page((diagnosed.folder / "r.html").read_text(encoding="utf-8")), {}
    exec(SETUP, script)
    starts = {tuple(round(value, 2) for value in row[:3]) for row in script["x"].tolist()}

    def holds_a_row(text):
        numbers = [round(float(word), 2) for word in re.findall(r"-?\d+\.\d+", text)]
        return not starts.isdisjoint(zip(numbers, numbers[1:], numbers[2:], strict=False))

    assert holds_a_row(str(script["x"][:4]))
    files = [(diagnosed.folder / name).read_text() for name in ("r.json", "r.sarif")]
    assert not any(map(holds_a_row, [page.text, json.dumps(page.figures), *files]))
