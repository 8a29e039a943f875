import os
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from gradsleuth.store.shared_folder import DEAD_AFTER_S, joined, latest_job
from gradsleuth.trace.plan import STOP


def test_launchers_that_start_together_share_one_new_job(tmp_path):
    barrier = Barrier(8)

    def launch(_):
        barrier.wait()
        with joined(tmp_path) as folder:
            barrier.wait()
            return folder.name

    with ThreadPoolExecutor(8) as pool:
        for number in range(1, 21):
            assert set(pool.map(launch, range(8))) == {f"job-{number}"}
    assert latest_job(tmp_path).name == "job-20"


def test_a_job_that_was_told_to_stop_is_not_joined(tmp_path):
    with joined(tmp_path) as first:
        (first / STOP).touch()
        with joined(tmp_path) as second:
            assert second != first


def test_a_job_whose_launchers_were_killed_is_not_joined(tmp_path):
    with joined(tmp_path) as first:
        long_ago = time.time() - 2 * DEAD_AFTER_S
        for path in first.iterdir():
            os.utime(path, (long_ago, long_ago))
        with joined(tmp_path) as second:
            assert second != first


def test_a_folder_of_the_users_is_left_alone(tmp_path):
    (tmp_path / "job-7").mkdir()
    (tmp_path / "job-7" / "model.pt").touch()
    with joined(tmp_path) as folder:
        assert folder.name == "job-8"
    assert [path.name for path in (tmp_path / "job-7").iterdir()] == ["model.pt"]
