"""`watch()` and `%%gradsleuth` in a real kernel."""

import json
import textwrap

import nbformat
import pytest
from nbclient import NotebookClient
from reporting import LOOP, MODEL, SETUP, SOFTMAX_MODEL, STALE_LOOP, STEPS, notebook

SNAPSHOT = """
def snapshot():
    owners = [torch, torch.Tensor, torch.autograd, nn.Module, nn.functional, nn.utils, nn.init]
    owners += [torch.optim.Optimizer, torch.optim.SGD, torch.utils.data.DataLoader]
    owners += [nn.modules.module, sys.modules["torch.optim.optimizer"], model, *model]
    return [
        {
            name: len(value) if "hooks" in name and isinstance(value, dict) else id(value)
            for name, value in vars(owner).items()
            if not isinstance(value, type(sys))
        }
        for owner in owners
    ] + [len(torch.overrides._get_current_function_mode_stack())]
"""
CELLS = {
    "setup": f"%load_ext gradsleuth\nimport sys, gradsleuth\n{SETUP}{SNAPSHOT}",
    "model": MODEL,
    "snapshot": "before = snapshot()",
    "watch": f"\n\nwith gradsleuth.watch() as run:\n{textwrap.indent(STALE_LOOP, '    ')}",
    "findings": "print(*[(f.rule, f.file, f.line) for f in run.findings], snapshot() == before)",
    "class": "%%capture\nclass Head(nn.Module):\n  def forward(self, h):\n    return h.softmax(1)",
    "softmax": f"{MODEL}model.append(Head());",
    "magic": f"%%gradsleuth kept\n\n{LOOP}'$last$ <b>'",
    "kept": "kept.save_html('page.html')\nprint(kept.steps, epoch)",
    "again": SOFTMAX_MODEL,
    "ignored": f"%%time\n%%gradsleuth --ignore double-softmax\n{LOOP}",
    "crash": "%%gradsleuth\nbefore = 0\nmodel(x.T)",
    "typo": "%%gradsleuth --ignore dobule-softmax\nprint('ran')",
    "healthy": f"%%gradsleuth\n{MODEL}{LOOP}",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernel")


@pytest.fixture(scope="module")
def outputs(folder):
    book = nbformat.reads(json.dumps(notebook(*CELLS.values())), 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        client = NotebookClient(book, kernel_name="python3", timeout=280, allow_errors=True)
        client.execute(cwd=str(folder))
    return {name: cell.outputs for name, cell in zip(CELLS, book.cells, strict=True)}


def only(outputs, kind):
    found = [output for output in outputs if output.output_type == kind]
    assert len(found) == 1, outputs
    return found[0]


def test_watch_reports_inline_on_a_model_from_an_earlier_cell(outputs):
    (output,) = outputs["watch"]
    assert "error[missing-zero-grad]" in output.data["text/plain"]
    html = output.data["text/html"]
    assert "Cell In[4]:7:13" in html and "<mark>loss.backward()</mark>" in html
    assert "<polyline" in html and "<script" not in html and len(html) < 50_000


def test_torch_is_left_as_it_was_found(outputs):
    assert (
        only(outputs["findings"], "stream").text == "('missing-zero-grad', 'Cell In[4]', 7) True\n"
    )


def test_the_magic_points_at_the_lines_of_two_cells(outputs):
    text = only(outputs["magic"], "display_data").data["text/plain"]
    assert "--> Cell In[6]:4:12" in text and "::: Cell In[8]:6:16" in text


def test_the_magic_leaves_the_cell_its_value_and_its_variables(outputs, folder):
    assert only(outputs["magic"], "execute_result").data["text/plain"] == "'$last$ <b>'"
    assert only(outputs["kept"], "stream").text == f"{STEPS} 5\n"
    assert "Cell In[6]:4:12" in (folder / "page.html").read_text(encoding="utf-8")


def test_options_and_other_magics(outputs):
    assert "1 finding hidden" in only(outputs["ignored"], "display_data").data["text/plain"]
    assert "No findings in 120" in only(outputs["healthy"], "display_data").data["text/html"]
    assert "Did you mean `double-softmax`?" in only(outputs["typo"], "stream").text


def test_an_error_still_fails_the_cell(outputs):
    assert only(outputs["crash"], "error").ename == "RuntimeError"
    assert "Cell In[12]:3:1" in only(outputs["crash"], "display_data").data["text/html"]
