import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from watching import watch_script

from gradsleuth.cli import main
from gradsleuth.cli.explain import reference
from gradsleuth.judge.config import Config, load_config
from gradsleuth.messages.errors import UsageError
from gradsleuth.rules.catalogue import catalogue

SETTINGS = '[tool.gradsleuth]\nignore = ["loop", "overfitting"]  # é\nfail-on = "error"\n'
SCRIPT = """\
import torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(10):
    loss = torch.nn.functional.mse_loss(
        model(torch.ones(4, 2)), torch.ones(4)
    ){loss}
    loss.backward(){backward}
    optimizer.step()
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings_from(text, **flags):
    Path("pyproject.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(Path.cwd(), **flags)


def watched(loss="", backward="", **options):
    Path("train.py").write_text(SCRIPT.format(loss=loss, backward=backward))
    watch, _ = watch_script(Path("train.py").resolve(), **options)
    return [finding.rule for finding in watch.findings], watch._finished


@pytest.mark.parametrize(
    "data",
    [
        SETTINGS.encode(),
        SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"),
        SETTINGS.encode("utf-16"),
        SETTINGS.encode("cp1252"),
        SETTINGS.replace("fail-on", "fail_on").replace('"loop", "', '"Loop, ').encode(),
    ],
)
def test_settings_are_read_however_they_were_saved(data):
    assert settings_from(data) == Config(ignore=("loop", "overfitting"), fail_on="error")


def test_the_nearest_file_with_settings_serves_the_folders_below_it():
    settings_from(SETTINGS)
    (inner := Path("a/b").resolve()).mkdir(parents=True)
    (inner / "pyproject.toml").write_text("not even TOML")
    assert load_config(inner).fail_on == "error"


def test_flags_win():
    assert settings_from(SETTINGS, ignore=["mode"], fail_on="warning") == Config(
        ignore=("mode",), fail_on="warning"
    )
    chosen = settings_from(SETTINGS, select=["overfitting,missing-step"])
    assert not chosen.ignores("overfitting") and not chosen.ignores("missing-step")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ignor = []", "unknown key `ignor`. Did you mean `ignore`?"),
        ('select = ["double-sofmax"]', "Did you mean `double-softmax`?"),
        ("ignore = 3", "must be a list"),
        ('fail-on = "always"', 'must be "error" or "warning"'),
        ("ignore = [", "is not valid TOML"),
        ('fail-on = "error"\nfail_on = "warning"', "`fail-on` is set twice"),
        (f"fail-on = {'9' * 5000}", "is not valid TOML"),
        (f"fail-on = 0x{'f' * 5000}", 'must be "error" or "warning"'),
        (f"ignore = {'[' * 5000}", "is not valid TOML"),
        (f"fail-on{'.a' * 2000} = 1", "pyproject.toml"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_setting_is_one_clear_message(line, message, capsys):
    Path("pyproject.toml").write_text(f"[tool.gradsleuth]\n{line}\n")
    assert main(["run", "train.py"]) == 2
    [printed] = capsys.readouterr().err.splitlines()
    assert message in printed and "pyproject.toml" in printed


@pytest.mark.parametrize(
    "table",
    [
        "tools.gradsleuth",
        "tool.GradSleuth",
        "Tool.gradsleuth",
        "gradsleuth",
        "tool.gradslueth",
        "tool.grad-sleuth",
        "tool.grad_slueth",
        '"tool.gradsleuth"',
        "project.tool.gradsleuth",
        "tool.poetry.gradsleuth",
    ],
)
@pytest.mark.parametrize("beside", ["", SETTINGS], ids=["alone", "beside the right one"])
def test_a_misspelt_table_is_not_passed_over(table, beside):
    with pytest.raises(UsageError, match=re.escape(f"[{table}] is not read. Did you mean [tool.")):
        settings_from(f'{beside}[{table}]\nfail_on = "error"\n')


def test_other_tables_that_name_us_or_share_our_keys_are_left_alone():
    text = """
        [project]
        dependencies = ["gradsleuth"]
        [dependency-groups]
        gradsleuth = ["gradsleuth"]
        [tool.uv.sources]
        gradsleuth = { path = "../gradsleuth", editable = true }
        [dependencies.gradsleuth]
        version = "*"
        extras = ["notebook"]
        [tool.ruff]
        select = ["E"]
        [tool.gradient]
        ignore = []
    """
    assert settings_from(text) == Config()


def test_a_huge_file_is_refused_unread():
    with open("pyproject.toml", "wb") as file:
        file.truncate(3_000_000_000)
    with pytest.raises(UsageError, match=r"pyproject\.toml is too large"):
        load_config(Path.cwd())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_of_that_name_is_not_waited_for():
    os.mkfifo("pyproject.toml")
    assert load_config(Path.cwd()) == Config()


@settings(
    derandomize=True,
    max_examples=150,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(["select", "ignore", "fail-on", "x"]),
    st.text('[]{}",=.1e loop', max_size=12),
)
def test_any_setting_gives_known_rules_or_a_usage_error(key, value):
    try:
        config = settings_from(f"[tool.gradsleuth]\n{key} = {value}\n")
    except UsageError as error:
        assert "pyproject.toml" in str(error)
    else:
        assert {*config.select, *config.ignore} <= {"loop"}


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ({}, ["missing-zero-grad", "loss-broadcast"]),
        ({"ignore": ["loop"]}, ["loss-broadcast"]),
        ({"select": ["missing-zero-grad"]}, ["missing-zero-grad"]),
        ({"backward": "  # gradsleuth: ignore[missing-zero-grad]"}, ["loss-broadcast"]),
        ({"loss": "  # noqa # gradsleuth: ignore[mode, loss]"}, ["missing-zero-grad"]),
        ({"loss": "  # gradsleuth: ignore"}, ["missing-zero-grad"]),
        ({"loss": "  # gradsleuth: ignore[loop]"}, ["missing-zero-grad", "loss-broadcast"]),
        ({"backward": '; "# gradsleuth: ignore"'}, ["missing-zero-grad", "loss-broadcast"]),
    ],
)
def test_hidden_findings_are_counted(change, left):
    rules, result = watched(**change)
    assert (rules, result.hidden) == (left, 2 - len(left))


def test_a_misspelt_comment_is_pointed_out():
    _, result = watched(backward="  # gradsleuth: ignore[missing-zerograd]")
    [problem] = result.problems
    assert "train.py:8" in problem and "Did you mean `missing-zero-grad`?" in problem


def test_explain_lists_every_rule_and_shows_its_page(capsys):
    assert main(["explain"]) == 0
    assert catalogue().keys() <= set(re.findall(r"[a-z-]+", capsys.readouterr().out))
    assert main(["explain", "double-softmax"]) == 0
    assert "1.46 for ten classes" in capsys.readouterr().out
    assert main(["explain", "double"]) == 2


def test_the_rules_reference_is_up_to_date():
    page = Path(__file__).parents[2] / "docs" / "rules.md"
    assert page.read_text(encoding="utf-8") == reference(), "run `make docs`"
