"""Scripts and results for the tests of the reports."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema

from gradsleuth.findings import Check, Finding, Span
from gradsleuth.judge.result import Result
from gradsleuth.source.code import Code

SCHEMA = Path(__file__).parents[1] / "docs" / "result.schema.json"
# Markup for HTML, Markdown, rich, a terminal and GitHub Actions, all at once.
MARKUP = "</script><img src=x onerror=alert(1)><a href=x>a</a> [red]b[/red] \x1b[31m \u202e %0A é"
SECRET = "hunter2-a81f"
FILE = "my <b>, 100% é.py"

SETUP = """\
import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(900, 8)
y = (x @ torch.randn(8, 4)).argmax(1)
"""
MODEL = """\
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
"""
SOFTMAX_MODEL = MODEL.replace("4))", "4), nn.Softmax(dim=1))")
LOOP = """\
for epoch in range(6):
    for rows in torch.randperm(600).split(30):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        held_out = nn.functional.cross_entropy(model(x[600:]), y[600:]).item()
"""
STALE_LOOP = LOOP.replace("        optimizer.zero_grad()\n", "")
HEALTHY = SETUP + MODEL + LOOP
STEPS = 120

# A softmax too many on line 9, markup in that line and in a layer's name, and then a crash.
HOSTILE = f"""{SETUP}model = nn.Sequential(nn.Linear(8, 32), nn.ReLU())
model.add_module({MARKUP[-60:]!r}, nn.Linear(32, 4))
é = model.append(nn.Softmax(dim=1))  # {MARKUP}
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
{LOOP}raise ValueError({MARKUP!r})
"""


def gradsleuth(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "gradsleuth", *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=280,
    )


def result_with(text="loss = f(x)", message="it is wrong", file="/project/train.py", **fields):
    """One finding, on the whole of a file's only line."""
    span = fields.pop("span", Span(file, 1, label=message))
    finding = Finding("double-softmax", "error", message, span, message, message, **fields)
    checks = {"double-softmax": Check("failed")}
    return Result((finding,), checks, [], Code({file: text}), root="/project")


def validated(path):
    """A JSON report, which must fit the schema and hold no field that the schema leaves out."""
    schema, document = (json.loads(Path(p).read_text(encoding="utf-8")) for p in (SCHEMA, path))
    jsonschema.Draft202012Validator.check_schema(schema)
    _close(schema, schema["$defs"]["place"])
    jsonschema.validate(document, schema)
    return document


def _close(part, extended):
    """`extended` gets further fields from those that refer to it, so they are closed instead."""
    for key, inner in part.items() if isinstance(part, dict) else ():
        if key != "if":
            _close(inner, extended)
    is_place = isinstance(part, dict) and part.get("$ref") == "#/$defs/place"
    if is_place or (isinstance(part, dict) and "properties" in part and part is not extended):
        part["unevaluatedProperties"] = False


def notebook(*cells, **metadata):
    """A cell that starts with `# ` is text."""
    return {
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": metadata,
        "cells": [
            {"metadata": {}, "source": source.splitlines(keepends=True)}
            | (
                {"cell_type": "markdown"}
                if source.startswith("# ")
                else {"cell_type": "code", "outputs": [], "execution_count": None}
            )
            for source in cells
        ],
    }
