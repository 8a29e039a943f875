"""The ways of training that exist only on a GPU, each through the command."""

import re

import pytest
import torch
from launching import finish, sleuth, start
from planting import planted, source_line

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]

LOOP, WRAPPING, SET_UP = "cuda_loop.py", "# wrapping", "# set-up"
BACKWARD, RATE = "loss_of(x, y).backward()", "lr=0.002"
BLOCK = "self.block(self.stem(x).relu())"
NEVER_CLEARED = {"optimizer.zero_grad()": "pass"}
SCALED = {
    SET_UP: "scaler = torch.amp.GradScaler(init_scale=2.0**22)",
    BACKWARD: "scaler.scale(torch.autocast('cuda')(loss_of)(x, y)).backward()",
    "optimizer.step()": "scaler.step(optimizer); scaler.update()",
}
# The step is captured after so many eager ones, and replayed from then on.
CAPTURE = """
static = x_train[:32].cuda(), y_train[:32].cuda()
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for rows in torch.randint(2048, ({}, 32)):
        train_step(x_train[rows].cuda(), y_train[rows].cuda())
torch.cuda.current_stream().wait_stream(side)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    train_step(*static)
def train_step(x, y):
    static[0].copy_(x), static[1].copy_(y)
    graph.replay()
"""
NCCL = """
import atexit, os, torch.distributed as dist
dist.init_process_group("nccl", f"file://{os.getcwd()}/{os.getpid()}.store", rank=0, world_size=1)
atexit.register(dist.destroy_process_group)
from torch.distributed import fsdp
"""
WAYS = {
    "eager": {},
    "workers": {"pin_memory=True": "pin_memory=True, num_workers=2"},
    "fused": {RATE: f"{RATE}, fused=True"},
    "rate-on-device": {RATE: "lr=torch.tensor(0.002).cuda(), fused=True"},
    "bfloat16": {BACKWARD: "torch.autocast('cuda', torch.bfloat16)(loss_of)(x, y).backward()"},
    "scaler": SCALED,
    "scaler-fused": {**SCALED, RATE: f"{RATE}, fused=True"},
    "checkpoint": {
        BLOCK: "torch.utils.checkpoint.checkpoint(self.block, self.stem(x), use_reentrant=False)"
    },
    "cudnn-lstm": {
        "self.drop = ": "self.lstm = nn.LSTM(4, 16, 2, batch_first=True)\n        self.drop = ",
        "self.stem(x)": "self.stem(self.lstm(x.view(-1, 4, 4))[0][:, -1])",
    },
    "data-parallel": {WRAPPING: "model = nn.DataParallel(net, [0])"},
    "ddp": {WRAPPING: f"{NCCL}model = nn.parallel.DistributedDataParallel(net, [0])"},
    "fsdp1": {WRAPPING: f"{NCCL}model = net = fsdp.FullyShardedDataParallel(net)"},
    "fsdp2": {WRAPPING: f"{NCCL}fsdp.fully_shard(net.block); fsdp.fully_shard(net)"},
    "inductor": {SET_UP: "model = torch.compile(net, fullgraph=True)"},
    "reduce-overhead": {SET_UP: "model = torch.compile(net, mode='reduce-overhead')"},
    "graphed-callable": {SET_UP: "torch.cuda.make_graphed_callables(net, (x_val[:32].cuda(),))"},
    "graphed-step": {RATE: f"{RATE}, capturable=True", SET_UP: CAPTURE.format(3)},
    "graphed-step-late": {RATE: f"{RATE}, capturable=True", SET_UP: CAPTURE.format(300)},
}
ACCUMULATING = {BACKWARD: "[(loss_of(x[i::2], y[i::2]) / 2).backward() for i in (0, 1)]"}
KEPT = {"zero_grad()": "zero_grad(set_to_none=False)"}
WAYS |= {f"{way}-accumulating": WAYS[way] | ACCUMULATING for way in ("ddp", "fsdp1", "fsdp2")}
# Gradients that are never cleared overflow under a scaler. A graph's are not seen, or overwritten.
CLEARING_IS_SEEN = [way for way in WAYS if not re.search("scaler|graphed|overhead", way)]
WAYS |= {f"{way}-kept-gradients": WAYS[way] | KEPT for way in ("ddp", "fsdp1", "fsdp2")}
DEFAULTS = {
    "device": "torch.set_default_device('cuda')",
    "tensor-type": "torch.set_default_tensor_type(torch.cuda.FloatTensor)",
}
CRASHES = {
    "target-format": {"nn.Linear(128, 4)": "nn.Linear(128, 3)"},
    "device-mismatch": {"y.cuda(non_blocking=True)": "y"},
    "logits-as-probabilities": {
        "F.cross_entropy(model(x), y)": "F.binary_cross_entropy(model(x), F.one_hot(y, 4).float())"
    },
}
WRONG_BACKWARD = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]
"""


def run(folder, command, changes, *flags):
    script = planted(folder, LOOP, changes)
    done = sleuth(folder, command, *flags, script.name)
    assert not done.report["problems"], done.stderr
    return script, done


def alarms(done):
    return [found["rule"] for found in done.report["findings"] if found["severity"] != "note"]


@pytest.mark.parametrize("way", WAYS)
def test_a_correct_loop_is_quiet_and_unchanged(way, tmp_path):
    script, done = run(tmp_path, "run", WAYS[way])
    plain = finish(start(tmp_path, script.name))
    assert plain.status == 0, plain.stderr
    assert (done.status, done.stdout, alarms(done)) == (0, plain.stdout, []), done.stderr


@pytest.mark.parametrize("way", CLEARING_IS_SEEN)
def test_a_missing_zero_grad_is_found(way, tmp_path):
    _, done = run(tmp_path, "run", WAYS[way] | NEVER_CLEARED)
    assert alarms(done) == ["missing-zero-grad"], done.stderr


def test_gradients_that_a_graph_has_overwritten_are_not_read(tmp_path):
    script, done = run(tmp_path, "run", WAYS["reduce-overhead"] | NEVER_CLEARED)
    assert done.status == finish(start(tmp_path, script.name)).status


@pytest.mark.parametrize("default", DEFAULTS)
def test_cuda_as_the_default_for_new_tensors(default, tmp_path):
    """`diagnose` watches as `run` does, and then experiments."""
    changes = {SET_UP: f"loader = list(loader); {DEFAULTS[default]}"}
    _, done = run(tmp_path, "diagnose", changes, "--allow-unconfined")
    assert alarms(done) == [], done.stderr
    checks = done.report["checks"]
    assert (checks["wrong-gradient"], checks["label-noise"]) == ("passed",) * 2, done.stderr


@pytest.mark.parametrize("rule", CRASHES)
def test_a_crash_is_explained(rule, tmp_path):
    """After a kernel's assertion nothing on the device can be read, and the error comes late."""
    script, done = run(tmp_path, "run", CRASHES[rule])
    assert done.status != 0
    assert alarms(done) == [rule], done.stderr
    assert "cross_entropy" in source_line(script, done.found[0][1]), done.stderr


@pytest.mark.parametrize("way", ["eager", "bfloat16", "scaler", "cudnn-lstm", "reduce-overhead"])
def test_diagnose_checks_a_correct_loop(way, tmp_path):
    _, done = run(tmp_path, "diagnose", WAYS[way], "--allow-unconfined")
    assert alarms(done) == [], done.stderr
    checks = done.report["checks"]
    assert (checks["wrong-gradient"], checks["cannot-overfit"]) == ("passed",) * 2, done.stderr


def test_diagnose_finds_a_wrong_backward(tmp_path):
    changes = {WRAPPING: WRONG_BACKWARD, "self.stem(x).relu()": "Square.apply(self.stem(x))"}
    _, done = run(tmp_path, "diagnose", changes, "--allow-unconfined")
    assert alarms(done) == ["wrong-gradient"], done.stderr


def test_fix_mends_a_loop(tmp_path):
    script, done = run(tmp_path, "fix", NEVER_CLEARED, "--allow-unconfined", "--write")
    assert "optimizer.zero_grad()" in script.read_text(), done.stderr
