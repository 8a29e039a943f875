import contextlib
import os
import socket
import subprocess
import sys
import tempfile

import pytest
from sandboxed import BIG, CONFINED, OVERLAYS, every_kind, needs_kernel, run, state, write

from gradsleuth.sandbox import confine
from gradsleuth.sandbox.access import Access

FILES = ["log.txt", "append.txt", "model.pt", "model.safetensors", "jit.pt", "copy.bin", "old.bin"]
FILES += ["moved.bin", "mode.bin", "tree/deep/a.bin", "child.txt", "runs/last.pt"]

PYTHON_WRITES = """
    import bz2, glob, logging, os, pathlib, pickle, shutil, sqlite3, subprocess, sys, tarfile
    import tempfile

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
        sqlite3.connect(f"file:{base}/uri.db?mode=rwc", uri=True).execute("create table t (a)")
        sqlite3.connect(f"file:{base}/uri.db?mode=ro", uri=True).execute("select * from t")
        with tarfile.open(base / "a.tar", "w") as archive, bz2.open(base / "a.bz2", "w") as packed:
            archive.add(base / "log.txt", "log")
            packed.write(b"packed")
        assert tarfile.open(base / "a.tar").getnames() == ["log"]
        assert bz2.open(base / "a.bz2").read() == b"packed"
        os.rename(base / "runs", base / "runs.old")
        assert os.listdir(base / "runs.old") == ["last.pt"] and not (base / "runs").exists()
        child = f"open({str(base / 'child.txt')!r}, 'w').write('child')"
        subprocess.run([sys.executable, "-c", child], check=True)
        assert (base / "child.txt").read_text() == "child"
    assert all(pickle.loads(pickle.dumps(it)) is it for it in (open, os.rename, os.chmod))
    pathlib.Path("made.sh").write_text("#!/bin/sh\\n")
    os.chmod("made.sh", 0o755)
    subprocess.run(["./made.sh"], check=True)
    assert not os.path.exists(":memory:") and sqlite3.connect(":memory:")
    print("done")
"""

TORCH_WRITES = """
    import pathlib, sys, torch
    from safetensors.torch import load_file, save_file
    from tokenizers import Tokenizer, models

    for base in map(pathlib.Path, sys.argv[1:]):
        torch.save(torch.ones(2), base / "model.pt")
        assert torch.load(str(base / "model.pt"), mmap=True).sum() == 2
        save_file({"w": torch.ones(3)}, str(base / "model.safetensors"))
        assert load_file(base / "model.safetensors")["w"].sum() == 3
        torch.jit.save(torch.jit.script(torch.nn.Linear(4, 1)), base / "jit.pt")
        assert torch.jit.load(base / "jit.pt").weight.numel() == 4
        Tokenizer(models.WordLevel({"a": 0}, "a")).save(str(base / "tokenizer.json"))
        assert Tokenizer.from_file(str(base / "tokenizer.json")).get_vocab() == {"a": 0}
    loader = torch.utils.data.DataLoader(range(5), num_workers=1, multiprocessing_context="fork")
    print(sum(map(sum, loader)).item())
"""


@pytest.fixture
def user(tmp_path):
    """Four folders of files, and the ways in which a script in `project` names them."""
    for folder in ("project", "project/.hidden", "elsewhere", "sibling", "linked"):
        write(tmp_path / folder, dict.fromkeys(FILES, BIG))
    (tmp_path / "project/link").symlink_to(tmp_path / "linked")
    return tmp_path / "project", [".", ".hidden", tmp_path / "elsewhere", "../sibling", "link"]


@every_kind
def test_writes_succeed_and_change_nothing_of_the_users(tmp_path, user, kind):
    project, folders = user
    write(project, {"train.py": PYTHON_WRITES})
    before = state(tmp_path)
    assert run(project, kind, "train.py", *folders) == "done\n"
    assert state(tmp_path) == before


@needs_kernel
@pytest.mark.parametrize(
    "kind",
    [
        "mirror",
        *(pytest.param(it, marks=pytest.mark.slow) for it in ("user overlay", "bare mirror")),
    ],
)
def test_native_writes_and_workers_succeed_under_a_long_temporary_folder(
    tmp_path, tmp_path_factory, user, kind, monkeypatch
):
    project, folders = user
    write(project, {"train.py": TORCH_WRITES})
    before = state(tmp_path)
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="t" * 55) as long:
        monkeypatch.setattr(tempfile, "tempdir", long)
        assert run(project, kind, "train.py", *folders, env={"TMPDIR": long}) == "10\n"
        assert os.listdir(long) == []
    assert state(tmp_path) == before


@pytest.mark.parametrize("kind", OVERLAYS)
def test_in_an_overlay_a_shell_has_the_real_paths_and_may_change_anything(tmp_path, user, kind):
    project, folders = user
    script = """
        import os, pty, subprocess, sys
        for base in map(os.path.abspath, sys.argv[1:]):
            line = (
                "echo new > $0/log.txt; echo new >> $0/append.txt; chmod 600 $0/mode.bin;"
                "mv $0/runs $0/old; rm -r $0/tree; cat $0/log.txt; stat -c %a $0/mode.bin;"
                "test -f $0/old/last.pt; test ! -e $0/tree; find $0/ -name '*.bin' -type l"
            )
            assert subprocess.check_output(["sh", "-ec", line, base]) == b"new\\n600\\n"
        open(f"/dev/shm/{os.path.basename(os.path.dirname(os.getcwd()))}", "w").close()
        assert pty.openpty() and not any(name[:2] in ("sd", "vd") for name in os.listdir("/dev"))
        assert not os.getuid() or "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
        print(os.getcwd(), __file__, os.getuid() == os.stat(__file__).st_uid)
    """
    write(project, {"train.py": script})
    before = state(tmp_path)
    seen = run(project, kind, "train.py", *folders, patched=False)
    assert seen.split() == [str(project), f"{project}/train.py", "True"]
    assert state(tmp_path) == before
    assert not os.path.exists(f"/dev/shm/{tmp_path.name}")


@pytest.mark.parametrize("kind", OVERLAYS)
def test_a_named_pipe_on_the_command_line_is_read(tmp_path, kind):
    os.mkfifo(tmp_path / "rows")
    with open(tmp_path / "rows", "r+b", buffering=0) as pipe:
        pipe.write(b"data")
        script = "import os; print(os.read(os.open('rows', os.O_NONBLOCK), 9))"
        assert run(tmp_path, kind, "-c", script, "--data=rows") == "b'data'\n"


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
    assert run(tmp_path, "bare mirror", "train.py") == "1 2 3\n"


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
    assert run(project, "mirror", "train.py", *folders, patched=False) == "True\n"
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
    assert run(tmp_path, "bare mirror", "train.py").split() == ["refused"] * 2
    assert state(tmp_path) == before


@every_kind
def test_a_download_cache_is_written_in_place(tmp_path, kind):
    write(tmp_path, {"app/train.py": "open('../cache/model', 'w').write('new')", "cache/x": ""})
    access = Access(writable=(str(tmp_path / "cache"),))
    run(tmp_path / "app", kind, "train.py", access=access)
    assert (tmp_path / "cache/model").read_text() == "new"


def connections(tmp_path, family, kind, **how):
    """How many calls reach a listener of our own from a script in a shadow."""
    with socket.socket(family) as listener, tempfile.TemporaryDirectory() as short:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"{short}/socket")
        listener.listen()
        listener.setblocking(False)
        script = f"""
            import contextlib, socket
            with contextlib.suppress(PermissionError, ConnectionRefusedError):
                socket.socket({int(family)}).connect({listener.getsockname()!r})
        """
        write(tmp_path, {"train.py": script})
        run(tmp_path, kind, "train.py", **how)
        with contextlib.suppress(BlockingIOError):
            listener.accept()[0].close()
            return 1
        return 0


@every_kind
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_rerun_makes_no_connection_and_the_first_execution_does(tmp_path, family, kind):
    assert connections(tmp_path, family, kind) == 0
    assert connections(tmp_path, family, kind, access=Access(sockets=True)) == 1


@pytest.mark.parametrize("kind", CONFINED)
def test_the_kernel_alone_stops_a_connection(tmp_path, kind):
    assert connections(tmp_path, socket.AF_INET, kind, patched=False) == 0


@pytest.mark.parametrize("kind", OVERLAYS)
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_network_of_its_own_reaches_only_the_script(tmp_path, kind, family):
    access = Access(sockets=True, own_network=True)
    assert connections(tmp_path, family, kind, patched=False, access=access) == 0
    script = """
        import socket
        server = socket.create_server(("", 0))
        socket.create_connection((socket.gethostname(), server.getsockname()[1]))
    """
    write(tmp_path, {"ranks.py": script})
    run(tmp_path, kind, "ranks.py", access=access)


@needs_kernel
def test_our_own_process_stays_free(tmp_path):
    assert confine.why_unconfined.__wrapped__() is None
    subprocess.run(["mkdir", tmp_path / "a"], check=True)
    socket.socket().close()


def test_other_systems_say_why_there_is_no_guarantee(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "only Linux" in confine.why_unconfined.__wrapped__()
