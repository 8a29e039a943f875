"""Device rules that no script here can set off: their judgement is tested on records."""

import pytest

from gradsleuth.analysis.run import runs_of
from gradsleuth.analysis.store import Store
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import Config
from gradsleuth.trace.loop import Autocast, Tally
from gradsleuth.trace.measures import Inputs, Loader, Summary
from gradsleuth.trace.models import Group, Optimizer, Param
from gradsleuth.trace.process import Crash, Machine, Operand, Progress, Site, SourceFile

SOURCE = 'with torch.autocast("cuda"):\n    output = model(batch)\n'


def findings(*records, width=1024):
    run = [
        Progress(steps=100, ending="exit"),
        SourceFile("train.py", SOURCE),
        Site(1, "train.py", 2, 13, 2, 25),
        Param(1, 0, "weight", (width, width), "float32", changed=True),
        Optimizer(1, "SGD", 0, (Group(0.1, (1,)),), steps=100),
    ]
    return judge(runs_of([Store([*run, *records])]), Config()).findings


@pytest.mark.parametrize(
    ("device", "dtype", "native", "width", "seen"),
    [
        ("cpu", "float16", False, 1024, "this cpu has no float16 arithmetic"),
        ("cuda", "bfloat16", False, 1024, "this cuda has no bfloat16 arithmetic"),
        ("cuda", "bfloat16", True, 32, "no layer is wider than 32"),
        ("cpu", "bfloat16", True, 32, None),
        ("cuda", "bfloat16", True, 1024, None),
        ("mps", "bfloat16", None, 1024, None),
    ],
)
def test_autocast_is_noted_only_where_it_cannot_help(device, dtype, native, width, seen):
    found = findings(Tally(Autocast(1, device, dtype, native, True), 9, 0, 99), width=width)
    assert [(f.rule, f.severity, f.line, seen in f.seen) for f in found] == (
        [("amp-no-benefit", "note", 1, True)] if seen else []
    )


@pytest.mark.parametrize(
    ("timing", "advice"),
    [
        ({"waited": 0.1, "handover": 7.0}, "pass `pin_memory=True`"),
        ({"waited": 0.1, "handover": 7.0, "pin_memory": True}, "move each batch"),
        ({"waited": 7.0}, "pass `num_workers=4`"),
        ({"waited": 7.0, "workers": 2}, "raise `num_workers` above 2"),
        ({"waited": 1.0, "handover": 1.0}, None),
    ],
)
def test_the_advice_on_a_slow_loader_fits_where_the_time_goes(timing, advice):
    loader = Loader(1, 1, batches=100, elapsed=10.0, device="cuda", **timing)
    found = findings(loader, Inputs(1, 1, 1, Summary((8, 4), "float32"), 8))
    assert [(f.rule, f.help.startswith(advice)) for f in found] == (
        [("slow-transfer", True)] if advice else []
    )


def test_a_batch_left_on_the_cpu_is_named():
    operands = (
        Operand("0", "input", "cpu", "float32"),
        Operand("w", "parameter", "cuda:0", "float32"),
    )
    message = "Expected all tensors to be on the same device, but found at least two devices"
    [found] = findings(
        Crash(100, 1, "forward", "RuntimeError", message, 1, operands=operands, uncaught=True)
    )
    assert (found.rule, found.line) == ("device-mismatch", 2)
    assert found.message == "`batch` is on cpu, but the model is on cuda:0"


def test_an_illegal_instruction_sets_the_cpu_beside_the_build():
    [found] = findings(Machine(("sse4_2", "avx"), "2.13.0", "AVX2"))
    assert found.seen == "this CPU has sse4_2, avx; torch 2.13.0 had chosen its AVX2 kernels"
