import os
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sandboxed import BIG, run, state, write

from gradsleuth.sandbox import shadow as shadows
from gradsleuth.sandbox.environment import Access, environment, first_access
from gradsleuth.sandbox.mirror import Mirror


def test_small_files_are_copied_and_large_ones_linked(tmp_path):
    write(tmp_path, {"train.py": "", "conf/a.yaml": "a: 1", "weights.pt": BIG, ".git/HEAD": ""})
    with shadows.create(str(tmp_path), ["train.py"]) as shadow:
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
        print(len(list(pathlib.Path("data").rglob("*.jpg"))))
    """
    write(tmp_path, {"train.py": script, **{f"data/cats/{i}.jpg": "" for i in range(2100)}})
    with shadows.create(str(tmp_path), ["train.py"]) as shadow:
        assert Path(shadow.cwd, "data/cats").is_symlink()
        assert run(shadow, "train.py", confined=False).split() == ["2102", "2100"]


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_a_script_outside_the_working_directory_runs_with_its_edits(tmp_path, how):
    script = "import rate; print(rate.LR, open('../data.txt').read(), __file__)"
    write(tmp_path, {"src/train.py": script, "src/rate.py": "LR = 9", "data.txt": "rows"})
    (tmp_path / "work").mkdir()
    (tmp_path / "work/go.py").symlink_to(tmp_path / "src/train.py")
    word = {"relative": "../src/train.py", "absolute": f"{tmp_path}/src/train.py", "link": "go.py"}
    before = state(tmp_path)
    edits = {str(tmp_path / "src/rate.py"): b"LR = 1"}
    with shadows.create(str(tmp_path / "work"), [word[how]], edits=edits) as shadow:
        rate, data, file = run(shadow, word[how], confined=False, redirect=False).split()
        assert (rate, data) == ("1", "rows")
        assert shadow.user_path(os.path.realpath(file)) == str(tmp_path / "src/train.py")
    assert state(tmp_path) == before


def test_an_edit_reaches_a_module_that_is_imported_by_the_users_path(tmp_path):
    script = f"import sys; sys.path.append('{tmp_path}/lib'); import rate; print(rate.LR)"
    write(tmp_path, {"app/train.py": script, "lib/rate.py": "LR = 9"})
    (tmp_path / "lib/rate.py").chmod(0o444)
    edits = {str(tmp_path / "lib/rate.py"): b"LR = 1"}
    with shadows.create(str(tmp_path / "app"), ["train.py"], edits=edits) as shadow:
        assert run(shadow, "train.py", confined=False) == "1\n"


def test_an_edit_of_a_missing_file_is_an_error_that_names_it(tmp_path):
    with pytest.raises(shadows.ShadowError, match=r"gone\.py"):
        shadows.create(str(tmp_path), edits={"gone.py": b""})


def test_a_loop_of_links_is_an_error_and_not_a_hang(tmp_path):
    (tmp_path / "a").symlink_to("b")
    (tmp_path / "b").symlink_to(tmp_path / "a")
    with shadows.create(str(tmp_path)) as shadow, pytest.raises(OSError, match="symbolic links"):
        shadow.mirror.claim(str(tmp_path / "a"))


def test_downloads_are_inherited_and_checkpoints_are_not(tmp_path):
    write(tmp_path, {"train.py": ""})
    with shadows.create(str(tmp_path)) as first:
        write(first.cwd, {"data/mnist.gz": "digits"})
        assert first.downloads(before=time.time() + 1) == {}
        os.mkdir(os.path.join(first.root, "connected"))
        write(first.cwd, {"data/mnist.gz": "digits"})
        time.sleep(0.05)
        training_began = time.time()
        time.sleep(0.05)
        write(first.cwd, {"last.ckpt": "weights"})
        with shadows.create(str(tmp_path), downloads=first.downloads(training_began)) as second:
            assert sorted(os.listdir(second.cwd)) == ["data", "train.py"]
            assert Path(second.cwd, "data/mnist.gz").read_text() == "digits"


def test_only_the_first_execution_gets_the_caches_and_never_one_that_holds_the_project(tmp_path):
    write(tmp_path, {"home/.cache/torch/x": "", "project/train.py": ""})
    base = {"HOME": str(tmp_path / "home"), "HF_HOME": ".", "WANDB_MODE": "online"}
    with shadows.create(str(tmp_path / "project")) as shadow:
        access = first_access(shadow, base)
        assert access.writable == (str(tmp_path / "home/.cache/torch"),)
        first, later = environment(shadow, access, base), environment(shadow, Access(), base)
    assert first["WANDB_MODE"] == later["WANDB_MODE"] == "disabled"
    assert "HF_HUB_OFFLINE" not in first
    assert later["HF_HUB_OFFLINE"] == "1"


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.text("ab .é", min_size=1).filter(lambda name: name.strip(".")), max_size=4))
def test_paths_map_there_and_back(names):
    mirror, path = Mirror("/shadow"), os.path.join("/", *names)
    assert mirror.outside(mirror.inside(path)) == path
