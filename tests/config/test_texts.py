"""Values are found in any layout of a config file, and secrets in any form are masked."""

import codecs
import json
import math
import random

import pytest
import tomlkit
import yaml

from gradsleuth.findings import Span
from gradsleuth.probe.settings.files import config_files
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Given, SetValue, edit
from gradsleuth.source.files import encode_like
from gradsleuth.source.patch import patch_of
from gradsleuth.source.project import Project
from gradsleuth.trace.config_text import values_in
from gradsleuth.trace.masking import is_secret, masked_command

WRITERS = {
    "block.yaml": lambda table: yaml.safe_dump(table, allow_unicode=True),
    "flow.yaml": lambda table: yaml.safe_dump(table, default_flow_style=True),
    "tight.json": lambda table: json.dumps(table, separators=(",", ":"), ensure_ascii=False),
    "tabs.json": lambda table: json.dumps(table, indent="\t"),
    "c.toml": tomlkit.dumps,
}


def table_of(chance, depth=0):
    plain = [0.5, 3, True, "word", "é # 😀: 'a'", "two\nlines", "", [0.5, 0.5]]
    return {
        key: table_of(chance, depth + 1) if depth < 3 and chance.random() < 0.3 else value
        for key in chance.sample(["lr", "a b", "é", "x.y", "rate"], chance.randint(1, 4))
        for value in [chance.choice(plain)]
    }


def halves(thing, key=()):
    if isinstance(thing, dict | list):
        parts = thing.items() if isinstance(thing, dict) else enumerate(thing)
        return {found for name, part in parts for found in halves(part, (*key, str(name)))}
    return {key} if thing == 0.5 else set()


@pytest.mark.parametrize("name", WRITERS)
def test_each_value_is_found_under_its_key(name):
    for seed in range(40):
        text = WRITERS[name](table := table_of(random.Random(seed)))
        found = {one.key for one in values_in(name, text) if text[one.start : one.end] == "0.5"}
        assert found == halves(table), text


def test_toml_in_all_its_forms():
    text = "a.b = 1\nc = {d = 2, e = [3]}\n[f.g]\nh = 4 # 9\n[[i]]\nj = '5'\n[f]\nk = 6_0\n"
    found = {".".join(one.key): text[one.start : one.end] for one in values_in("c.toml", text)}
    assert found == {"a.b": "1", "c.d": "2", "c.e.0": "3", "f.g.h": "4", "i.0.j": "5", "f.k": "6_0"}


@pytest.mark.parametrize("text", ["", "a: [", "- 1", "a: &a [*a]", "a: \x00"])
def test_what_is_no_table_of_settings_has_no_values(text):
    assert values_in("c.yaml", text) == []


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_an_edit_keeps_every_other_byte(ending, mark, tmp_path):
    saved = mark + ending.join(["# café", "a:", "    lr:  3.0   # hot", "", "b: 3.0"]).encode()
    (path := tmp_path / "c.yaml").write_bytes(saved)
    [file] = config_files(["c.yaml"], [], [], [str(tmp_path)], math.inf)
    entry = file.entries[0]
    assert (entry.line, entry.column) == (3, 9)
    given = Given(entry.key, entry.value, "lr: ", Span(file.path, 3), key_in_file=entry.key)
    change, project = edit("", SetValue(given, "0.02")), Project(Code({}))
    [text] = patch_of(change, project).texts.values()
    assert encode_like(file.path, text) == saved.replace(b"3.0", b"0.02", 1)
    path.write_text("a: {lr: 1.0}")
    assert "could not change" in patch_of(change, project).declined


@pytest.mark.parametrize(
    ("words", "masked"),
    [
        ("--token abc --lr 3", "--token *** --lr 3"),
        ("--use-auth-token --lr=3", "--use-auth-token --lr=3"),
        ("+wandb.apiKey=a,b", "+wandb.apiKey=***"),
        ("DB_PASSWORD=a", "DB_PASSWORD=***"),
        ("--data=https://me:abc@host/x?sig=abc&v=2", "--data=https://***@host/x?sig=***&v=2"),
        ('{"secret":"a","lr":3}', '{"secret":***,"lr":3}'),
        ("--login hf_" + "a" * 30, "--login ***"),
        ("a1" * 20, "***"),
        ("--max-tokens 9 key_dim=4 tokenizer=gpt2 runs/resnet50_2024", None),
    ],
)
def test_a_command_loses_its_secrets_and_nothing_else(words, masked):
    assert masked_command(words.split()) == tuple((masked or words).split())


def test_all_under_a_secret_name_is_secret():
    assert is_secret("credentials.user", "me")
    assert not is_secret("model.token_dropout", 0.1)
