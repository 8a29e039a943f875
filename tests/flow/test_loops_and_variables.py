"""unused-value, stale-value and idle-loop: each slip is marked, and its first edit mends it."""

import re
import textwrap

import pytest
from tracing import assert_found_and_mended, trace_source

RULES = ("unused-value", "stale-value", "idle-loop")
SCRIPT = """
import torch
from torch import nn
import torch.nn.functional as F
torch.manual_seed(0)
X, Y = torch.randn(96, 3, 4), torch.randint(2, (96,))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.second = nn.Linear(4, 4)
        self.rnn = nn.GRU(4, 4, batch_first=True)
        self.lstm = nn.LSTM(4, 4, batch_first=True)
        self.head = nn.Linear(4, 2)

    def forward(self, x):
{forward}
        return self.head(h.mean(1))

def batches(x, y):
    for start in range(0, len(x), 24):
        yield x[start : start + 24], y[start : start + 24]

model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

def update(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

{loop}
print([round(p.sum().item(), 4) for p in model.parameters()])
"""
FORWARD = "h = self.second(self.first(x))"
LOOP = """
for epoch in range(3):
    for x, y in batches(X, Y):
        update(F.cross_entropy(model(x), y))
"""
# The rule, the part of the script, and that part with each `{broken|right}` choice in it.
SLIPS = {
    "a result that is passed over": (
        "unused-value",
        "forward",
        "g = self.first(x).tanh()\nh = self.second({x|g})  # here",
    ),
    "an iterator that fills two lists": (
        "idle-loop",
        "loop",
        "weights = {model.parameters()|list(model.parameters())}\n"
        "small = [p for p in weights if p.dim() == 1]\n"
        "large = [p for p in weights if p.dim() > 1]  # here\n"
        "optimizer = torch.optim.SGD(small + large, lr=0.1)" + LOOP,
    ),
    "a loader that is started anew for each step": (
        "idle-loop",
        "loop",
        "loader = list(batches(X, Y))\n"
        "for step in range(8):\n"
        "    x, y = {next(iter(loader))|loader[step % 4]}  # here\n"
        "    update(F.cross_entropy(model(x), y))",
    ),
    "a window that is moved on and never read": (
        "unused-value",
        "forward",
        "window, steps = x, []\n"
        "for _ in range(3):\n"
        "    steps.append(self.first({x|window}).mean(1, keepdim=True))  # here\n"
        "    window = torch.cat([window[:, 1:], steps[-1]], 1)\n"
        "h = torch.cat(steps, 1)",
    ),
    "a short last batch of an earlier loop": (
        "unused-value",
        "loop",
        "x = X[:10]\n"
        "for {rows|x}, _ in batches(X, Y):\n"
        "    update(model(x).square().mean())  # here",
    ),
    "a result that is overwritten": (
        "unused-value",
        "forward",
        "h = self.first(x)\nh = self.second({x|h})  # here",
    ),
    "a method that is not in place": (
        "unused-value",
        "forward",
        "h = self.second(self.first(x))\n{|h = }h.masked_fill(x < 0, 0)  # here",
    ),
    "one layer for its twin": (
        "unused-value",
        "forward",
        "g = self.first(x).tanh()\nh = self.{first|second}(g)  # here",
    ),
    "a term that is only logged": (
        "unused-value",
        "loop",
        """
for x, y in batches(X, Y):
    loss = F.cross_entropy(model(x), y)
    penalty = model.head.weight.square().sum()
    logged = penalty.item()
    update(loss{| + penalty})  # here
""",
    ),
    "a batch under new names": (
        "unused-value",
        "loop",
        """
x, y = next(batches(X, Y))
for inputs, targets in batches(X, Y):
    update(F.cross_entropy(model({x|inputs}), {y|targets}))  # here
""",
    ),
    "a state that is thrown away": (
        "stale-value",
        "forward",
        """
state = torch.zeros(1, len(x), 4)
for t in range(3):
    h, {_|state} = self.rnn(x[:, t : t + 1], state)  # here
""",
    ),
    "a pair of states under a new name": (
        "stale-value",
        "forward",
        """
state = (torch.zeros(1, len(x), 4), torch.zeros(1, len(x), 4))
for t in range(3):
    h, {new_state|state} = self.lstm(x[:, t : t + 1], state)  # here
""",
    ),
    "no state at all": (
        "stale-value",
        "forward",
        """
{|state = None}
for t in range(3):
    h, {_|state} = self.rnn(x[:, t : t + 1]{|, state})  # here
""",
    ),
    "each layer gets the first input": (
        "stale-value",
        "forward",
        "{|h = x}\nfor layer in (self.first, self.second):\n    h = layer({x|h}).tanh()  # here",
    ),
    "labels left over": (
        "stale-value",
        "loop",
        """
_, labels = next(batches(X, Y))
for x, y in batches(X, Y):
    out = model(x)
    loss = F.cross_entropy(out, {labels|y})  # here
    right = (out.argmax(1) == y).sum().item()
    update(loss)
""",
    ),
    "the outer counter": (
        "stale-value",
        "loop",
        """
rows = torch.arange(96).view(4, 24)
for epoch in range(2):
    for i in range(4):
        chosen = rows[{epoch|i}]  # here
        update(F.cross_entropy(model(X[chosen]), Y[chosen]))
""",
    ),
    "noise that is drawn once": (
        "stale-value",
        "loop",
        """
{noise = torch.randn(24, 3, 4)  # here|}
for x, y in batches(X, Y):
    {|noise = torch.randn(24, 3, 4)}
    update(F.cross_entropy(model(x + noise), y))
""",
    ),
    "closures that bind late": (
        "stale-value",
        "loop",
        """
steps = []
for k in (1.0, 2.0):
    steps.append(lambda v{|, k=k}: v * k)  # here
for x, y in batches(X, Y):
    update(F.cross_entropy(model(steps[0](x)), y))
""",
    ),
    "a spent generator": (
        "idle-loop",
        "loop",
        """
{stream = batches(X, Y)  # here|}
for epoch in range(3):
    {|stream = batches(X, Y)}
    for i, (x, y) in enumerate(stream):
        update(F.cross_entropy(model(x), y))
""",
    ),
    "a return inside the loop": (
        "idle-loop",
        "loop",
        """
def fit():
    for x, y in batches(X, Y):
        update(F.cross_entropy(model(x), y))
    {    |}return model  # here
fit()
""",
    ),
    "a sum written as an assignment": (
        "idle-loop",
        "loop",
        """
for x, y in batches(X, Y):
    total = 0
    for scale in (1, 2):
        total {=|+=} F.cross_entropy(model(x * scale), y)  # here
    update(total)
""",
    ),
    "an update after the loop": (
        "idle-loop",
        "loop",
        """
for epoch in range(3):
    for x, y in batches(X, Y):
        loss = F.cross_entropy(model(x), y)
    {|    }update(loss)  # here
""",
    ),
    "the data overwritten by its batch": (
        "idle-loop",
        "loop",
        """
for epoch in range(3):
    for {X, Y|x, y} in batches(X, Y):  # here
        update(F.cross_entropy(model({X|x}), {Y|y}))
""",
    ),
    "batches one row apart": (
        "idle-loop",
        "loop",
        """
for i in range(96 // 12):
    x, y = X[i{| * 12} : i{| * 12} + 12], Y[i{| * 12} : i{| * 12} + 12]  # here
    update(F.cross_entropy(model(x), y))
""",
    ),
    "patience that never comes back": (
        "idle-loop",
        "loop",
        """
best, bad = 9, 0
for score in (5, 6, 4, 7, 3, 8, 2):
    update(F.cross_entropy(model(X), Y))
    if score < best:
        best = score
        {|bad = 0}
    else:
        bad += 1  # here
    if bad == 2:
        break
""",
    ),
}


def script(part, text, side):
    chosen = re.sub(r"\{(.*?)\|(.*?)\}", lambda match: match[side], text)
    parts = {"forward": FORWARD, "loop": LOOP, part: chosen.strip("\n")}
    return SCRIPT.format(forward=textwrap.indent(parts["forward"], " " * 8), loop=parts["loop"])


@pytest.mark.parametrize("name", SLIPS)
def test_the_slip_is_marked_and_its_edit_gives_the_right_script(tmp_path, name):
    rule, part, text = SLIPS[name]
    before, after = assert_found_and_mended(tmp_path, script(part, text, 1), rule)
    right = trace_source(tmp_path, script(part, text, 2))

    assert before.stdout != after.stdout == right.stdout
    assert [(f.rule, f.line) for rule in RULES for f in right.found(rule)] == []


def test_only_a_spent_iterator_is_an_alarm_on_sight(tmp_path):
    def alarms(name):
        findings = trace_source(tmp_path, script(*SLIPS[name][1:], 1)).result.findings
        return [finding.rule for finding in findings if finding.rule in RULES]

    assert alarms("a spent generator") == ["idle-loop"]
    assert alarms("a state that is thrown away") == []


def test_an_iterator_that_is_taken_from_in_turns_is_not_spent(tmp_path):
    loop = """
import itertools
stream = batches(X, Y)
for epoch in range(2):
    for x, y in itertools.islice(stream, 2):
        update(F.cross_entropy(model(x), y))
"""
    assert trace_source(tmp_path, script("loop", loop, 1)).found("idle-loop") == []


def test_a_held_out_output_is_no_batch_for_its_own_input(tmp_path):
    loop = (
        "model.head, held = nn.Linear(4, 4), torch.randn(8, 4)\n"
        "for epoch in range(3):\n"
        "    for x, _ in batches(X, Y):\n"
        "        update(F.mse_loss(model.head(x[:, 0]), x[:, 0]))\n"
        "    with torch.no_grad():\n"
        "        output = model.head(held)\n"
        "        print(F.mse_loss(output, held))"
    )
    source = SCRIPT.format(forward=textwrap.indent(FORWARD, " " * 8), loop=loop)
    assert not trace_source(tmp_path, source).found("stale-value")


@pytest.mark.parametrize(
    "moving",
    ['rows, y = [t.to("cpu") for t in batch]', 'given, y = batch\n        rows = given.to("cpu")'],
)
def test_a_tensor_that_is_moved_to_where_it_is_has_been_used(tmp_path, moving):
    loop = (
        "for epoch in range(2):\n"
        "    for batch in batches(X, Y):\n"
        f"        {moving}\n"
        "        update(F.cross_entropy(model(rows), y))"
    )
    source = SCRIPT.format(forward=textwrap.indent(FORWARD, " " * 8), loop=loop)
    traced = trace_source(tmp_path, source)
    assert not traced.found("stale-value") + traced.found("unused-value")
