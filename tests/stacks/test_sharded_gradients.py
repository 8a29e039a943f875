"""FSDP2 adds to a gradient's local part, which leaves the whole looking untouched."""

import pytest
from launching import sleuth
from planting import planted

pytestmark = pytest.mark.slow

SHARDED = {
    "optimizer = ": """
import atexit, os, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=0, world_size=1)
atexit.register(dist.destroy_process_group)
fully_shard(net, mesh=dist.device_mesh.init_device_mesh("cpu", (1,)))
optimizer = """
}
HALVES = "[(loss_of(x[i::2], y[i::2]) / 2).backward() for i in (0, 1)]"


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        ({"zero_grad()": "zero_grad(set_to_none=False)"}, []),
        ({"loss_of(x, y).backward()": HALVES}, []),
        ({"optimizer.zero_grad()": "pass"}, ["missing-zero-grad"]),
    ],
)
def test_what_a_backward_pass_adds_is_seen(change, rules, tmp_path):
    done = sleuth(tmp_path, "run", planted(tmp_path, "plain_loop.py", SHARDED | change))
    assert (done.status, done.report["problems"]) == (0, []), done.stderr
    assert [rule for rule, _ in done.found] == rules, done.stderr
