"""However a script was saved, it gets the same finding, on the same piece of code."""

import codecs

import pytest
from watching import watch_script

SCRIPT = """\
# {declaration}
import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(64, 8)
y = x[:, :4].argmax(1)
model = nn.Linear(8, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(12):
    optimizer.zero_grad()
    résumé = {{"café": model(x).softmax(1)}}
    nn.functional.cross_entropy(résumé["café"], y).backward()
    optimizer.step()
"""
CLEAN = SCRIPT.format(declaration="A classifier.")
FORMS = {
    "clean": CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "other line breaks in a comment": SCRIPT.format(declaration="a\fb\u2028c\x85").encode(),
    "latin-1": SCRIPT.format(declaration="-*- coding: latin-1 -*-").encode("latin-1"),
    "cp1252 and CRLF": SCRIPT.format(declaration="coding=cp1252 €")
    .replace("\n", "\r\n")
    .encode("cp1252"),
}


@pytest.mark.parametrize(
    ("name", "form"),
    [*(("train.py", form) for form in FORMS), ("my runs [1]/übung 模型.py", "clean")],
)
def test_the_finding_is_on_the_same_code(name, form, tmp_path):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(FORMS[form])
    watch, crash = watch_script(path)

    assert crash is None
    [finding] = watch.findings
    assert (finding.rule, finding.file, finding.line) == ("double-softmax", str(path), 12)
    assert [span.line for span in finding.related] == [13]
    line = watch._finished.code.texts[str(path)].split("\n")[11].encode()
    assert line[finding.span.column : finding.span.end_column] == b"model(x).softmax(1)"
