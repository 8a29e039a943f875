"""What the probe does on a device whose values are costly to read.

`Plan(synchronous=False)` makes it treat the CPU as one.
"""

import sys
import warnings
from collections import Counter

import pytest
import torch
from launching import PROGRAMS, finish, sleuth, start
from planting import last_output, planted, watched
from watching import SCRIPTS

from gradsleuth.analysis.run import runs_of
from gradsleuth.analysis.store import Store
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import Config
from gradsleuth.probe.attach import Session
from gradsleuth.trace.loop import NonFinite, Window
from gradsleuth.trace.plan import Plan

LOOP = "device_loop.py"
# Each makes the host wait for the device.
READS = ("item", "tolist", "cpu", "numpy", "nonzero", "unique", "__bool__", "__float__", "__int__")
MISTAKES = {
    "missing-zero-grad": {"optimizer.zero_grad()": "pass"},
    "gradients-discarded": {"optimizer.step()": "optimizer.zero_grad(); optimizer.step()"},
    "double-softmax": {"logits = model(x)": "logits = model(x).softmax(1)"},
    "non-finite": {"mean() + 1)": "mean() + 1 - 1e9 * (scheduler.last_epoch >= 333))"},
    "all-labels-masked": {"(logits, y)": "(logits, y if index else y * 0 - 100)"},
}

WAYS = {
    "plain": {},
    "rate-on-device": {"lr=0.003": "lr=torch.tensor(0.003, device=device), fused=True"},
}


def needs_gpu(test):
    skip = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
    return pytest.mark.gpu(skip(test))


def run_with(plan, script, prepare=lambda probe: None):
    store = Store()
    session = Session(plan, store.add)
    prepare(session.probe)
    try:
        output = last_output(script)
    finally:
        session.close("exit")
    result = judge(runs_of([store]), Config())
    assert not result.problems
    return result, output


@pytest.mark.parametrize("way", WAYS)
def test_values_are_read_on_sampled_steps_only(way, tmp_path, monkeypatch):
    reads = Counter()

    def listen(probe):
        def counted(original):
            def read(*args, **kwargs):
                frame = sys._getframe(1)
                ours = frame.f_globals["__name__"].startswith("gradsleuth")
                if ours and frame.f_code.co_name != "__torch_function__" and not probe.finished:
                    place = f"{frame.f_globals['__name__']}:{frame.f_lineno}"
                    reads["sampled" if probe.schedule.sampled else place] += 1
                return original(*args, **kwargs)

            return read

        for name in READS:
            monkeypatch.setattr(torch.Tensor, name, counted(getattr(torch.Tensor, name)), False)
        monkeypatch.setattr(torch, "equal", counted(torch.equal))

    run_with(Plan(synchronous=False), planted(tmp_path, LOOP, WAYS[way]), listen)
    assert list(reads) == ["sampled"]


@pytest.mark.parametrize("way", WAYS)
def test_deferred_losses_are_the_same_losses(way, tmp_path):
    script = planted(tmp_path, LOOP, WAYS[way])
    (now, weights), (later, same) = (run_with(Plan(synchronous=s), script) for s in (True, False))
    losses = [[window.loss for window in result.runs[0].all(Window)] for result in (now, later)]
    assert len(losses[0]) > 300
    assert losses[1] == pytest.approx(losses[0], rel=1e-6)
    assert (later.findings, same) == ((), weights)


@pytest.mark.parametrize("rule", MISTAKES)
def test_mistakes_are_found_from_deferred_values(rule, tmp_path):
    result, _ = run_with(Plan(synchronous=False), planted(tmp_path, LOOP, MISTAKES[rule]))
    assert [finding.rule for finding in result.findings] == [rule]
    if rule == "non-finite":
        assert result.runs[0].all(NonFinite)[0].step == 333


@pytest.mark.parametrize(
    ("change", "step", "phase"),
    [
        ("loss = loss * (torch.nan if scheduler.last_epoch == 333 else 1)", 333, "unknown"),
        ("loss.register_hook(lambda grad: grad / (scheduler.last_epoch != 333))", 333, "backward"),
    ],
)
def test_a_nan_during_sleep_is_dated_from_deferred_values(change, step, phase, tmp_path):
    watched = []
    changes = {"(loss / 2)": f"{change}\n        (loss / 2)"}

    def listen(probe):
        end_step = probe.end_step
        probe.end_step = lambda step: (watched.extend([probe.step] * probe.awake), end_step(step))

    result, _ = run_with(Plan(synchronous=False), planted(tmp_path, LOOP, changes), listen)
    first = result.runs[0].all(NonFinite)[0]
    assert watched and 333 not in watched
    assert (first.step, first.phase) == (step, phase)


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", sorted(SCRIPTS.glob("*/quiet_*.py")), ids=lambda s: f"{s.parent.name}/{s.stem}"
)
def test_no_look_alike_raises_an_alarm_for_being_read_late(script, tmp_path):
    (copy := tmp_path / script.name).write_text(f"{script.read_text()}\nprint()")
    result, _ = run_with(Plan(synchronous=False), copy)
    assert [(f.rule, f.seen) for f in result.findings if f.severity != "note"] == []


def test_watching_a_cpu_run_never_starts_cuda(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: calls.append(sys._getframe(1)))
    watched(planted(tmp_path, LOOP, {"range(25)": "range(2)", "400": "32"}))
    assert calls == []


@pytest.fixture
def on_cuda(monkeypatch):
    monkeypatch.setenv("DEVICE", "cuda")
    yield
    torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize("way", WAYS)
def test_cuda_is_never_waited_for_between_sampled_steps(way, on_cuda, tmp_path):
    strict_steps, since = set(), []

    def forbid_waiting(probe):
        stepped = probe.schedule.stepped

        def set_mode(*args):
            stepped(*args)
            strict = not probe.schedule.sampled and probe.step < 390
            # The steps of a backlog are not heard of here.
            strict_steps.update(range(since.pop(), probe.step) if since else ())
            since.extend([probe.step] * strict)
            with warnings.catch_warnings(action="ignore"):
                torch.cuda.set_sync_debug_mode("error" if strict else "default")

        probe.schedule.stepped = set_mode

    # A wait of ours would raise inside an observer, and be reported as a problem.
    result, _ = run_with(Plan(), planted(tmp_path, LOOP, WAYS[way]), forbid_waiting)
    assert result.findings == ()
    assert len(strict_steps) > 200


@needs_gpu
def test_cuda_computes_the_same_bits_in_about_the_same_memory(on_cuda, tmp_path):
    script = planted(tmp_path, LOOP)
    outputs, peaks = [], []
    for run in (last_output, lambda path: watched(path)[1]):
        torch.cuda.reset_peak_memory_stats()
        outputs.append(run(script))
        peaks.append(torch.cuda.max_memory_allocated())
    assert outputs[0] == outputs[1]
    assert peaks[1] - peaks[0] < 4 << 20


@needs_gpu
@pytest.mark.parametrize("rule", MISTAKES)
def test_mistakes_are_found_on_cuda(rule, on_cuda, tmp_path):
    result, _ = watched(planted(tmp_path, LOOP, MISTAKES[rule]))
    assert [finding.rule for finding in result.findings] == [rule]


@needs_gpu
def test_a_cpu_script_leaves_the_gpu_alone(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(f"{(PROGRAMS / LOOP).read_text()}print(torch.cuda.is_initialized())")
    plain = finish(start(tmp_path, script)).stdout
    assert sleuth(tmp_path, "run", script).stdout.split()[-1] == plain.split()[-1]
