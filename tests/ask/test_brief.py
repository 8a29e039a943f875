"""What the brief holds, and what it must not."""

import pytest
from compare.auditing import TENSORS, audited, edited

from gradsleuth.ask import brief
from gradsleuth.ask.brief import brief_of
from gradsleuth.ask.patches import known_texts
from gradsleuth.ask.secrets import Censor
from gradsleuth.findings import Hypothesis

SECRETS = """\
import argparse, os
API_KEY = "plain words one"
login = {"password": "pw2", "pin_secret": 73194628}
parser = argparse.ArgumentParser()
parser.add_argument("--hub-token", default="plain words three")
url = "https://me:fourth@example.org/data"  # auth: fifth
name = os.environ.get("DB_PASSWORD", "plain words six")
other = "hf_abcdefghijklmnopqrstuvwx"
copied = "from the environment"
key = max(1, 2, key=abs)
"""
SOURCE = edited(TENSORS, "rng = ", SECRETS + "rng = ")


@pytest.fixture(autouse=True)
def without_our_own_files(monkeypatch):
    """The script is traced in this process, so the tests are among its callers."""

    def texts(result):
        return {path: text for path, text in known_texts(result).items() if text == SOURCE}

    monkeypatch.setattr(brief, "known_texts", texts)


def test_it_has_the_code_with_its_values_and_no_secret(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "from the environment")
    text = brief_of(audited(SOURCE))
    assert "| import numpy as np" in text and "= X: (400, 10) float32" in text
    assert "Its last val_acc" in text and "key = max(1, 2, key=abs)" in text
    hidden = ("plain words", "pw2", "73194628", "fourth", "fifth", "hf_abc", "from the env")
    assert [secret for secret in hidden if secret in text] == []


def test_it_keeps_to_its_size_and_gives_up_the_values_before_the_code(monkeypatch):
    execution, tried = audited(SOURCE), [Hypothesis("", "-a\n+b\n", "failed", "it crashed")]
    whole = len(brief_of(execution, tried))
    for size in range(whole, 2200, -200):
        monkeypatch.setattr(brief, "MAX_BYTES", size)
        text = brief_of(execution, tried)
        assert len(text.encode()) <= size and "failed: it crashed" in text
        assert "| print(" in text or ("left out" in text and "  = " not in text)
    assert "left out" in text


def test_an_error_goes_back_without_the_data_that_it_quotes():
    censor = Censor([SOURCE])
    error = "ValueError: 'Ann Smith' is not in 'x_val'"
    assert censor.error(error) == "ValueError: '***' is not in 'x_val'"
