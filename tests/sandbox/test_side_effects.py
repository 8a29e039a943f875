import contextlib
import socket
import subprocess
import sys
import tempfile

import pytest
from sandboxed import BIG, needs_kernel, run, state, with_and_without_kernel, write

from gradsleuth.sandbox import confine
from gradsleuth.sandbox import shadow as shadows
from gradsleuth.sandbox.environment import Access

FILES = ["log.txt", "append.txt", "model.pt", "model.safetensors", "jit.pt", "copy.bin", "old.bin"]
FILES += ["moved.bin", "mode.bin", "tree/deep/a.bin", "child.txt"]

PYTHON_WRITES = """
    import glob, logging, os, pathlib, pickle, shutil, sqlite3, subprocess, sys, tempfile

    for base in map(pathlib.Path, sys.argv[1:]):
        (base / "log.txt").write_text("new")
        assert open(base / "log.txt").read() == "new"
        logging.FileHandler(base / "append.txt").emit(logging.makeLogRecord({"msg": "!"}))
        assert os.path.getsize(base / "append.txt") == 300_002
        shutil.copy2(base / "log.txt", base / "copy.bin")
        assert (base / "copy.bin").read_text() == "new"
        os.remove(base / "old.bin")
        assert not (base / "old.bin").exists() and "old.bin" not in os.listdir(base)
        os.replace(base / "moved.bin", base / "here.bin")
        assert (base / "here.bin").stat().st_size == 300_000 and not (base / "moved.bin").exists()
        os.chmod(base / "mode.bin", 0o600)
        (base / "done").touch()
        assert (base / "done").exists()
        shutil.copytree(base / "tree", base / "tree2")
        shutil.rmtree(base / "tree")
        os.makedirs(base / "tree/new")
        assert not (base / "tree/deep/a.bin").exists()
        assert glob.glob(f"{base}/tree*/*/*") == [f"{base}/tree2/deep/a.bin"]
        with tempfile.NamedTemporaryFile(dir=base, delete=False) as file:
            file.write(b"atomic")
        os.replace(file.name, base / "atomic.bin")
        os.symlink((base / "atomic.bin").absolute(), base / "latest")
        assert (base / "latest").read_bytes() == b"atomic"
        sqlite3.connect(base / "runs.db").execute("create table runs (loss)")
        child = f"open({str(base / 'child.txt')!r}, 'w').write('child')"
        subprocess.run([sys.executable, "-c", child], check=True)
        assert (base / "child.txt").read_text() == "child"
    assert pickle.loads(pickle.dumps(open)) is open
    print("done")
"""

TORCH_WRITES = """
    import pathlib, sys, torch
    from safetensors.torch import load_file, save_file

    for base in map(pathlib.Path, sys.argv[1:]):
        torch.save(torch.ones(2), base / "model.pt")
        assert torch.load(str(base / "model.pt"), mmap=True).sum() == 2
        save_file({"w": torch.ones(3)}, str(base / "model.safetensors"))
        assert load_file(base / "model.safetensors")["w"].sum() == 3
        torch.jit.save(torch.jit.script(torch.nn.Linear(4, 1)), base / "jit.pt")
        assert torch.jit.load(base / "jit.pt").weight.numel() == 4
    print(sum(map(sum, torch.utils.data.DataLoader(range(5), num_workers=1))).item())
"""


@pytest.fixture
def user(tmp_path):
    """Four folders of files, and the ways in which a script in `project` names them."""
    for folder in ("project", "project/.hidden", "elsewhere", "sibling", "linked"):
        write(tmp_path / folder, dict.fromkeys(FILES, BIG))
    (tmp_path / "project/link").symlink_to(tmp_path / "linked")
    return tmp_path / "project", [".", ".hidden", tmp_path / "elsewhere", "../sibling", "link"]


@with_and_without_kernel
@pytest.mark.parametrize(
    ("script", "output"), [(PYTHON_WRITES, "done\n"), (TORCH_WRITES, "10\n")], ids=["os", "torch"]
)
def test_writes_succeed_and_change_nothing_of_the_users(tmp_path, user, script, output, confined):
    project, folders = user
    write(project, {"train.py": script})
    before = state(tmp_path)
    with shadows.create(str(project), ["train.py"]) as shadow:
        assert run(shadow, "train.py", *folders, confined=confined) == output
    assert state(tmp_path) == before


def test_relative_and_absolute_paths_name_the_same_file(tmp_path):
    script = f"""
        import os
        open("a.txt", "w").write("1")
        open("{tmp_path}/b.txt", "w").write("2")
        os.chdir("{tmp_path}/.deep")
        open("c.txt", "w").write("3")
        print(*(open(p).read() for p in ["{tmp_path}/a.txt", "../b.txt", "{tmp_path}/.deep/c.txt"]))
    """
    write(tmp_path, {"train.py": script, ".deep/c.txt": "old"})
    with shadows.create(str(tmp_path), ["train.py"]) as shadow:
        assert run(shadow, "train.py", confined=False) == "1 2 3\n"


@needs_kernel
def test_the_kernel_alone_stops_a_shell(tmp_path, user):
    project, folders = user
    script = """
        import subprocess, sys
        for base in sys.argv[1:]:
            subprocess.run(
                "echo new > log.txt; echo new >> append.txt; truncate -s 0 model.pt; echo > new;"
                "chmod 600 mode.bin; touch copy.bin; mv moved.bin here.bin; rm -r old.bin tree",
                shell=True, cwd=base,
            )
        print(open("new").read() == "\\n")
    """
    write(project, {"train.py": script})
    before = state(tmp_path)
    with shadows.create(str(project), ["train.py"]) as shadow:
        assert run(shadow, "train.py", *folders, confined=True, redirect=False) == "True\n"
    assert state(tmp_path) == before


def test_a_write_that_cannot_be_redirected_is_refused_without_the_kernel(tmp_path):
    script = f"""
        import io, os
        handle = os.open("big.bin", os.O_RDONLY)
        for change in (lambda: io.FileIO("{tmp_path}/big.bin", "w"), lambda: os.fchmod(handle, 0)):
            try:
                change()
            except PermissionError:
                print("refused")
        io.FileIO("big.bin", "w").write(b"relative")
    """
    write(tmp_path, {"train.py": script, "big.bin": BIG})
    before = state(tmp_path)
    with shadows.create(str(tmp_path), ["train.py"]) as shadow:
        assert run(shadow, "train.py", confined=False).split() == ["refused"] * 2
    assert state(tmp_path) == before


@with_and_without_kernel
def test_a_download_cache_is_written_in_place(tmp_path, confined):
    write(tmp_path, {"app/train.py": "open('../cache/model', 'w').write('new')", "cache/x": ""})
    access = Access(writable=(str(tmp_path / "cache"),))
    with shadows.create(str(tmp_path / "app"), ["train.py"]) as shadow:
        run(shadow, "train.py", confined=confined, access=access)
    assert (tmp_path / "cache/model").read_text() == "new"


def connections(tmp_path, family, **how):
    """How many calls reach a listener of our own from a script in a shadow."""
    with socket.socket(family) as listener, tempfile.TemporaryDirectory() as short:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"{short}/socket")
        listener.listen()
        listener.setblocking(False)
        script = f"""
            import contextlib, socket
            with contextlib.suppress(PermissionError):
                socket.socket({int(family)}).connect({listener.getsockname()!r})
        """
        write(tmp_path, {"train.py": script})
        with shadows.create(str(tmp_path), ["train.py"]) as shadow:
            run(shadow, "train.py", **how)
        with contextlib.suppress(BlockingIOError):
            listener.accept()[0].close()
            return 1
        return 0


@with_and_without_kernel
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_rerun_makes_no_connection_and_the_first_execution_does(tmp_path, family, confined):
    assert connections(tmp_path, family, confined=confined) == 0
    assert connections(tmp_path, family, confined=confined, access=Access(sockets=True)) == 1


@needs_kernel
def test_the_kernel_alone_stops_a_connection(tmp_path):
    assert connections(tmp_path, socket.AF_INET, confined=True, redirect=False) == 0


@needs_kernel
def test_our_own_process_stays_free(tmp_path):
    (tmp_path / "shadow").mkdir()
    with pytest.raises(PermissionError):
        confine.call_confined((tmp_path / "a").mkdir, str(tmp_path / "shadow"), Access())
    subprocess.run(["mkdir", tmp_path / "a"], check=True)
    socket.socket().close()


def test_other_systems_say_why_there_is_no_guarantee(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "only Linux" in confine.why_unconfined.__wrapped__()
