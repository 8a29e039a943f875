import os
import py_compile
import socket
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sandboxed import BIG, Sandboxed, every_kind, run, state, write

from gradsleuth.sandbox import caches
from gradsleuth.sandbox.access import Access
from gradsleuth.sandbox.mirror import Mirror
from gradsleuth.sandbox.workspace import Workspace


def test_small_files_are_copied_and_large_ones_linked(tmp_path):
    write(tmp_path, {"train.py": "", "conf/a.yaml": "a: 1", "weights.pt": BIG, ".git/HEAD": ""})
    with Workspace(str(tmp_path)) as workspace:
        shadow = workspace.new_shadow(["train.py"], overlaid=False)
        links = {path.name for path in Path(shadow.cwd).rglob("*") if path.is_symlink()}
        assert links == {"weights.pt", ".git"}
        assert Path(shadow.cwd, "conf/a.yaml").read_text() == "a: 1"
    assert not os.path.exists(shadow.root)
    assert (tmp_path / "weights.pt").read_bytes() == BIG


def test_a_large_data_folder_costs_one_link_and_is_still_walked(tmp_path):
    script = """
        import os, pathlib
        open("data/cache.bin", "w").close()
        print(sum(len(files) for _, _, files in os.walk(".")))
        print(len(list(pathlib.Path().rglob("*.jpg"))))
    """
    write(tmp_path, {"train.py": script, **{f"data/cats/{i}.jpg": "" for i in range(2100)}})
    with Sandboxed(tmp_path, "bare mirror") as workspace:
        assert workspace.run("train.py").split() == ["2102", "2100"]
        assert Path(workspace.shadow.cwd, "data/cats").is_symlink()


def test_modules_that_took_a_function_before_it_was_redirected_follow(tmp_path):
    """As Python 3.13's `glob` does with `os.scandir`."""
    early = """
        import bz2, os, tarfile
        from os import lstat
        class Globber:
            scandir = staticmethod(os.scandir)
    """
    script = f"""
        import bz2, stat, tarfile, early
        bz2.open("{tmp_path}/a.bz2", "w").close(), tarfile.open("{tmp_path}/a.tar", "w").close()
        print(any(entry.is_symlink() for entry in early.Globber.scandir(".")))
        print(stat.S_ISLNK(early.lstat("big").st_mode))
    """
    files = {"early.py": early, "sitecustomize.py": "import early"}
    write(tmp_path / "lib", files)
    write(tmp_path, {"train.py": script, "big": BIG})
    paths = os.pathsep.join(filter(None, [str(tmp_path / "lib"), os.environ.get("PYTHONPATH")]))
    seen = run(tmp_path, "bare mirror", "train.py", env={"PYTHONPATH": paths})
    assert seen.split() == ["False", "False"]


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_a_script_outside_the_working_directory_runs_with_its_edits(tmp_path, how):
    script = "import rate; print(rate.LR, open('../data.txt').read(), __file__)"
    write(tmp_path, {"src/train.py": script, "src/rate.py": "LR = 9", "data.txt": "rows"})
    (tmp_path / "work").mkdir()
    (tmp_path / "work/go.py").symlink_to(tmp_path / "src/train.py")
    word = {"relative": "../src/train.py", "absolute": f"{tmp_path}/src/train.py", "link": "go.py"}
    before = state(tmp_path)
    edits = {str(tmp_path / "src/rate.py"): b"LR = 1"}
    with Sandboxed(tmp_path / "work", "bare mirror") as workspace:
        rate, data, file = workspace.run(word[how], edits=edits, patched=False).split()
        shadow = workspace.shadow
        assert (rate, data) == ("1", "rows")
        assert shadow.user_path(os.path.realpath(file)) == str(tmp_path / "src/train.py")
    assert state(tmp_path) == before


@every_kind
def test_an_edit_reaches_a_module_that_is_imported_by_the_users_path(tmp_path, kind):
    script = f"import sys; sys.path.append('{tmp_path}/lib'); import rate; print(rate.LR)"
    write(tmp_path, {"app/train.py": script, "lib/rate.py": "LR = 9"})
    py_compile.compile(tmp_path / "lib/rate.py")
    (tmp_path / "lib/rate.py").chmod(0o444)
    edits = {str(tmp_path / "lib/rate.py"): b"LR = 1"}
    assert run(tmp_path / "app", kind, "train.py", edits=edits) == "1\n"


@every_kind
def test_edits_make_and_remove_files(tmp_path, kind):
    script = "import os, new.rate; print(new.rate.LR, *sorted(os.listdir()))"
    write(tmp_path, {"train.py": script, "old.py": "", "new": "a file", "target": ""})
    (tmp_path / "link").symlink_to("target")
    before = state(tmp_path)
    edits = {"new/rate.py": b"LR = 1", "new": None, "old.py": None, "link": None}
    assert run(tmp_path, kind, "train.py", edits=edits) == "1 new target train.py\n"
    assert state(tmp_path) == before


def test_a_loop_of_links_is_an_error_and_not_a_hang(tmp_path):
    (tmp_path / "a").symlink_to("b")
    (tmp_path / "b").symlink_to(tmp_path / "a")
    with Workspace(str(tmp_path)) as workspace, pytest.raises(OSError, match="symbolic links"):
        workspace.new_shadow(overlaid=False).mirror.claim(str(tmp_path / "a"))


FETCHING = """
    import os, pathlib, socket, sys, time

    def put(name, text):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        pathlib.Path(name).write_text(text)

    put("early/log", "")
    time.sleep(0.05)
    socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    put("data/mnist.gz", "digits")
    put("models/hub/checkpoints/resnet.pth", "fetched")
    put("models/hub/checkpoints/mine.pth", "overwritten")
    put("hf/hub/blobs/aa/" + "a" * 64, "blob")
    put("hf/hub/models--a--b/refs/main", "new")
    os.mkdir("hf/hub/models--a--b/blobs")
    os.symlink("../../blobs/aa/" + "a" * 64, "hf/hub/models--a--b/blobs/1")
    os.symlink("blobs/1", "hf/hub/models--a--b/config.json")
    time.sleep(0.05)
    print(time.time())
    time.sleep(0.05)
    for name in ("models/best.pt", "models/last.pt", "models/hub/checkpoints/late.pt", "hf/out.pt"):
        put(name, "throwaway")
"""
AGAIN = """
    import glob, os
    names = ["data/mnist.gz", "hf/hub/models--a--b/refs/main", "hf/hub/models--a--b/config.json"]
    print(*(open(name).read() for name in names), *sorted(glob.glob("models/*.pt")))
    print(os.path.exists("early"))
    open("data/mnist.gz", "w").write("changed")
"""


@every_kind
def test_downloads_are_kept_and_a_moved_cache_loses_none_of_the_users_files(tmp_path, kind):
    mine = {"models/best.pt": "mine", "models/hub/checkpoints/mine.pth": "mine"}
    mine |= {"hf/hub/models--a--b/refs/main": "old", "fetch.py": FETCHING, "again.py": AGAIN}
    write(tmp_path, mine)
    before = {path: facts for path, facts in state(tmp_path).items() if path.is_file()}
    env = {"TORCH_HOME": "models", "HF_HOME": "hf", "HOME": str(tmp_path)}
    with Sandboxed(tmp_path, kind) as workspace, socket.create_server(("127.0.0.1", 0)) as server:
        access = Access(True, True, caches.written_in_place(str(tmp_path), env))
        began = workspace.run("fetch.py", server.getsockname()[1], access=access, env=env)
        caches.keep_downloads(workspace.shadow, env, float(began), workspace.downloads)
        for _ in range(2):
            assert workspace.run("again.py", env=env) == "digits new blob models/best.pt\nFalse\n"
    after = {path: facts for path, facts in state(tmp_path).items() if path.is_file()}
    assert before.items() <= after.items()
    added = {path.name for path in after.keys() - before}
    assert added == {"resnet.pth", "a" * 64, "1", "config.json"}


def test_only_a_cache_in_its_usual_place_is_written_in_place(tmp_path):
    write(tmp_path, {".cache/torch/x": "", ".cache/huggingface/project/x": "", "moved/torch/x": ""})
    (tmp_path / "scikit_learn_data").symlink_to("moved")
    home, project = {"HOME": str(tmp_path)}, str(tmp_path / ".cache/huggingface/project")
    assert caches.written_in_place(project, home) == (str(tmp_path / ".cache/torch"),)
    for name in ("TORCH_HOME", "XDG_CACHE_HOME"):
        assert caches.written_in_place(project, home | {name: str(tmp_path / "moved")}) == ()


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.text("ab .é", min_size=1).filter(lambda name: name.strip(".")), max_size=4))
def test_paths_map_there_and_back(names):
    mirror, path = Mirror("/shadow"), os.path.join("/", *names)
    assert mirror.outside(mirror.inside(path)) == path
