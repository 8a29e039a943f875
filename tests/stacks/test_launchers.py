"""The real launchers, with two ranks on loopback."""

import contextlib
import time

import psutil
import pytest
from launching import PROGRAMS, finish, free_port, sleuth, start
from planting import planted
from selection import slow_except
from watching import marked_lines

DDP = PROGRAMS / "ddp.py"
TWO = ("--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2")
LAUNCHERS = {
    "torchrun": ("torchrun", *TWO, DDP),
    "module": ("-m", "torch.distributed.run", *TWO, DDP),
    "spawn": (DDP, "--start", "spawn"),
    "fork": (DDP, "--start", "fork"),
}


def alive(folder):
    def running(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    pids = [int(path.stem) for path in folder.glob("*.pid")]
    assert len(pids) == 2
    deadline = time.monotonic() + 5
    while any(map(running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(running, pids))


@pytest.mark.parametrize("launcher", slow_except(["torchrun"], LAUNCHERS))
def test_one_report_names_the_ranks(launcher, tmp_path):
    done = sleuth(tmp_path, "run", *LAUNCHERS[launcher], "--bypass")
    assert done.status == 0, done.stderr
    assert done.found == [("ranks-diverged", *marked_lines(DDP))]
    assert done.report["findings"][0]["ranks"] == [0, 1]
    assert done.report["steps"] == 32


def test_a_correct_job_is_quiet_and_computes_the_same_bits(tmp_path):
    plain = finish(start(tmp_path, *LAUNCHERS["module"]))
    done = sleuth(tmp_path, "run", *LAUNCHERS["module"])
    assert (done.status, done.stdout, done.found) == (0, plain.stdout, [])
    assert "weights" in plain.stdout
    assert done.report["checks"]["ranks-diverged"] == "passed"


@pytest.mark.slow
def test_a_fault_of_one_rank_is_pinned_on_it(tmp_path):
    done = sleuth(tmp_path, "run", *LAUNCHERS["fork"], "--forgetful", "1")
    assert [(f["rule"], f["ranks"]) for f in done.report["findings"]] == [
        ("missing-zero-grad", [1])
    ]


@pytest.mark.parametrize("launcher", ["torchrun", "spawn", "fork"])
@pytest.mark.slow
def test_steps_ends_every_rank_before_it_can_save(launcher, tmp_path):
    done = sleuth(tmp_path, "run", "--steps", "20", *LAUNCHERS[launcher], "--epochs", "1000000")
    assert (done.status, done.report["steps"]) == (0, 20), done.stderr
    assert not alive(tmp_path)
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.slow
def test_stop_on_ends_a_rank_that_is_stuck(tmp_path):
    options = ("--bypass", "--epochs", "1000000", "--stall", "3")
    done = sleuth(tmp_path, "run", "--stop-on", "error", *LAUNCHERS["torchrun"], *options)
    assert (done.status, done.found[0][0]) == (1, "ranks-diverged"), done.stderr
    assert not alive(tmp_path)
    assert not (tmp_path / "checkpoint").exists()


def two_nodes(folder, shared, ours=(), theirs=()):
    port = free_port()
    job = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port)
    nodes = [
        start(
            folder,
            *("-m", "gradsleuth", "run", "--run-dir", shared[node], *ours),
            *("torchrun", *job, "--node-rank", node, DDP, *theirs),
        )
        for node in (0, 1)
    ]
    done = [finish(node) for node in nodes]
    assert [node.status for node in done] == [0, 0], [node.stderr for node in done]
    return done


@pytest.mark.slow
def test_nodes_share_a_folder_that_an_earlier_job_has_used(tmp_path):
    shared = [tmp_path / "runs"] * 2
    two_nodes(tmp_path, shared, ["--steps", "12"], ["--bypass"])
    first = sleuth(tmp_path, "report", shared[0])
    assert [(f["rule"], f["ranks"]) for f in first.report["findings"]] == [
        ("ranks-diverged", [0, 1])
    ]
    two_nodes(tmp_path, shared)
    second = sleuth(tmp_path, "report", shared[0])
    assert (second.report["steps"], second.found) == (32, [])
    assert second.report["checks"]["ranks-diverged"] == "passed"
    assert sleuth(tmp_path, "report", shared[0] / "job-1").found == first.found


@pytest.mark.slow
def test_a_node_says_which_ranks_it_did_not_see(tmp_path):
    node, _ = two_nodes(tmp_path, [tmp_path / "a", tmp_path / "b"])
    assert "1 rank of 2 left no trace" in " ".join(node.stderr.split())


@pytest.mark.parametrize("mistake", [False, True], ids=["correct", "unprepared-loader"])
@pytest.mark.slow
def test_accelerate_launch(mistake, tmp_path):
    # Accelerate starts several processes on a CPU only through MPI, or with this option.
    changes = {"in loader:": "in whole:"} if mistake else {}
    script = planted(tmp_path, "accelerate_loop.py", changes)
    options = ("--multi_gpu", "--num_processes", 2, "--main_process_port", free_port())
    done = sleuth(tmp_path, "run", "accelerate", "launch", *options, script)
    assert done.status == 0, done.stderr
    assert [rule for rule, _ in done.found] == (["ranks-share-data"] if mistake else [])
    assert done.report["checks"]["ranks-diverged"] == "passed"


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", []), ("use_distributed_sampler=False,", ["ranks-share-data"])],
    ids=["correct", "no-sampler"],
)
@pytest.mark.slow
def test_lightning_starts_its_own_ranks(options, expected, tmp_path):
    changes = {"accumulate_grad_batches=2,": f"devices=2, strategy='ddp', {options}"}
    done = sleuth(tmp_path, "run", planted(tmp_path, "lightning_module.py", changes))
    assert (done.status, [rule for rule, _ in done.found]) == (0, expected), done.stderr
    assert done.report["checks"]["ranks-diverged"] == "passed"
