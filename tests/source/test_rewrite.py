import ast
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradsleuth.source import tree
from gradsleuth.source.edits import (
    After,
    Before,
    CannotEdit,
    Decorate,
    Keyword,
    Move,
    Remove,
    Replace,
    Unwrap,
    Wrap,
    edit,
)
from gradsleuth.source.names import fresh, spell, written
from gradsleuth.source.patch import patch_of


def edited(source, *makers):
    """Each maker is given a function that finds the first call of a name."""
    file = tree.parse("train.py", source)
    changes = [make(lambda name: tree.calls(file.tree, name)[0]) for make in makers]
    return patch_of(edit("", *changes)).texts["train.py"]


CASES = {
    "insert above the comment, below the gap": (
        "for x in y:\n\ta()\n\n\t# why\n\tb()  # b\n",
        lambda at: Before(at("b"), "if c:\n    d()"),
        "for x in y:\n\ta()\n\n\tif c:\n\t\td()\n\t# why\n\tb()  # b\n",
    ),
    "insert after a block": (
        "if x:\n  a()\nb()\n",
        lambda at: After(tree.enclosing(at("a"), ast.If), "c()"),
        "if x:\n  a()\nc()\nb()\n",
    ),
    "insert between semicolons": (
        "a(); b()  # both\n",
        lambda at: After(at("a"), "c()"),
        "a()\nc()\nb()  # both\n",
    ),
    "insert into a one-line body": (
        "for x in y: a()  # one\nb()\n",
        lambda at: After(at("a"), "c()"),
        "for x in y:  # one\n    a()\n    c()\nb()\n",
    ),
    "move with its comments": (
        "for x in y:\n    a()\n    # decay\n    b()  # here\n\nc()\n",
        lambda at: Move(at("b"), tree.loops(at("b"))[0]),
        "for x in y:\n    a()\n# decay\nb()  # here\n\nc()\n",
    ),
    "remove and keep the comment above": (
        "a()\n# note\nb()\nc()\n",
        lambda at: Remove(at("b")),
        "a()\n# note\nc()\n",
    ),
    "remove a body's only statement": (
        "if x:\n    a()\n",
        lambda at: Remove(at("a")),
        "if x:\n    pass\n",
    ),
    "remove the last argument": ("f(a(), b())\n", lambda at: Remove(at("b")), "f(a())\n"),
    "remove the last line of a list": (
        "f(\n    a(),  # first\n    b(),\n)\n",
        lambda at: Remove(at("b")),
        "f(\n    a(),  # first\n)\n",
    ),
    "remove a decorator": (
        "@a()\n@b()\ndef f():\n    pass\n",
        lambda at: Remove(at("a")),
        "@b()\ndef f():\n    pass\n",
    ),
    "remove a with item": (
        "with a(), b():\n    pass\n",
        lambda at: Remove(at("b")),
        "with a():\n    pass\n",
    ),
    "add a keyword in the file's quotes": (
        "f('x')\n",
        lambda at: Keyword(at("f"), "mode", '"max"'),
        "f('x', mode='max')\n",
    ),
    "add a keyword on its own line": (
        "f(\n    a,  # first\n)\n",
        lambda at: Keyword(at("f"), "k", "1"),
        "f(\n    a,  # first\n    k=1,\n)\n",
    ),
    "add a keyword after a generator": (
        "f(x for x in y)\n",
        lambda at: Keyword(at("f"), "k", "1"),
        "f((x for x in y), k=1)\n",
    ),
    "set a keyword": ("f(k = 2)\n", lambda at: Keyword(at("f"), "k", "1"), "f(k = 1)\n"),
    "parenthesise only where needed": (
        "é = 'é'; a().b\n",
        lambda at: Replace(at("a"), "x / 2"),
        "é = 'é'; (x / 2).b\n",
    ),
    "replace a tuple": (
        "f((1, 2))\n",
        lambda at: Replace(at("f").args[0], "[1, 2]"),
        "f([1, 2])\n",
    ),
    "reuse code that spans lines": (
        "if x:\n    y = f(\n        1,\n    )\n",
        lambda at: Replace(at("f"), f"g({tree.text(at('f'))})"),
        "if x:\n    y = g(f(\n        1,\n    ))\n",
    ),
    "replace a statement": (
        "# above\nx = a()  # beside\n",
        lambda at: Replace(tree.statement(at("a")), "b()"),
        "# above\nb()  # beside\n",
    ),
    "wrap, and import what that needs": (
        '"""Doc."""\nimport os\n\na()\n',
        lambda at: Wrap(at("a"), "with torch.no_grad():"),
        '"""Doc."""\nimport torch\nimport os\n\nwith torch.no_grad():\n    a()\n',
    ),
    "unwrap": (
        "x = 1\n\nwith a():\n    b()  # kept\n    c()\n",
        lambda at: Unwrap(tree.enclosing(at("a"), ast.With)),
        "x = 1\n\nb()  # kept\nc()\n",
    ),
    "decorate": (
        "x = 1\n\n\ndef f():\n    a()\n",
        lambda at: Decorate(tree.scope(at("a")), "d()"),
        "x = 1\n\n\n@d()\ndef f():\n    a()\n",
    ),
}


@pytest.mark.parametrize(("source", "make", "expected"), CASES.values(), ids=CASES)
def test_a_change_touches_nothing_else(source, make, expected):
    assert edited(source, make) == expected


def test_an_edit_that_is_not_python_is_refused():
    with pytest.raises(CannotEdit):
        edited("a()\n", lambda at: After(at("a"), "def"))


def test_new_code_uses_the_aliases_and_avoids_the_names():
    file = tree.parse(
        "t.py", "import torch as th\nfrom torch.nn import functional as G\nbest = 1\n"
    )
    near = file.tree.body[-1]
    assert spell(near, "torch.nn.functional.relu") == "G.relu"
    assert spell(near, "torch.nn.init.zeros_") == "th.nn.init.zeros_"
    assert fresh(near, "best") == "best_2"


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.003, "0.003"), (3e-4, "3e-4"), (0.1 * 3, "0.3"), (32, "32"), (0.0, "0.0")],
)
def test_numbers_are_written_as_people_write_them(value, text):
    assert written(value) == text


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    indent=st.sampled_from(["\t", "  ", "    "]),
    lines=st.lists(
        st.tuples(st.sampled_from(["", "\n", "# ☃ above\n"]), st.sampled_from(["", "  # é"])),
        min_size=2,
        max_size=5,
    ),
    data=st.data(),
)
def test_a_move_reorders_statements_and_loses_no_line(indent, lines, data):
    body = "".join(
        f"{above.replace('#', indent + '#')}{indent}f{i}(){beside}\n"
        for i, (above, beside) in enumerate(lines)
    )
    source = f"for x in y:\n{body}end()\n"
    anchor = data.draw(st.integers(1, len(lines) - 1))
    moved = data.draw(st.integers(0, anchor - 1))
    result = edited(source, lambda at: Move(at(f"f{moved}"), at(f"f{anchor}")))
    order = [f"f{i}" for i in range(len(lines))]
    order.insert(anchor, order.pop(moved))
    assert [tree.called(c) for c in tree.find(ast.parse(result), ast.Call)] == [*order, "end"]
    assert sorted(result.split("\n")) == sorted(source.split("\n"))


def test_loading_the_rules_does_not_import_libcst():
    check = "import sys, gradsleuth.judge.apply as j; j.catalogue(); print('libcst' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"
