"""Libraries that hash or pickle the user's functions must not notice the value trace."""

import builtins
import contextlib
import io
import pickle
import runpy

import pytest
from tracing import trace_source

from gradsleuth.experiments.values import gates

MAPS = """
from datasets import Dataset

def doubled(number):
    return 2 * number

def encode(row):
    return {"b": [doubled(n) for n in range(row["a"])]}

rows = Dataset.from_dict({"a": [1, 2, 3]}).map(encode)
print(rows._fingerprint, rows.filter(lambda row: row["a"] > 1)._fingerprint)
"""


def test_what_traced_code_calls_is_pickled_by_name():
    gates.install()
    for name in (gates.GATES, gates.RUNTIME):
        assert pickle.loads(pickle.dumps(vars(builtins)[name])) is vars(builtins)[name]


@pytest.mark.slow
def test_a_mapped_dataset_has_the_fingerprint_that_it_has_untraced(tmp_path):
    pytest.importorskip("datasets")
    traced = trace_source(tmp_path, MAPS)
    with contextlib.redirect_stdout(io.StringIO()) as plain:
        runpy.run_path(str(traced.path), run_name="__main__")
    assert traced.stdout == plain.getvalue() != ""
