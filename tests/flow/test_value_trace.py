"""The value trace changes no result, and follows values wherever the user's code takes them."""

import ast
import contextlib
import io
import runpy
import textwrap
import traceback

import msgspec
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tracing import trace_script, trace_source

from gradsleuth.experiments.values.loading import MAX_BYTES
from gradsleuth.rules.flow.graph import ancestors
from gradsleuth.trace.values import Values

TRAIN = """
import torch
torch.manual_seed(0)
x, y = torch.randn(32, 4), torch.randint(2, (32,))
model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
"""

ODD_PYTHON = '''
"""A docstring."""
import contextlib, dataclasses, pickle
import numpy as np

@dataclasses.dataclass
class Point:
    x: int = 1
    __hidden: int = 2

    def scaled(self, by: float = 2, /, *rest, key=None, **more):
        """Its own docstring."""
        self.__hidden += 1
        return self.x * by + self.__hidden

class Loud:
    def __getattr__(self, name):
        print("asked for", name)
        return 0
    def __len__(self):
        print("measured")
        return 0

def counter():
    count = 0
    def bump():
        nonlocal count
        global total
        count += 1
        total = count
        return count
    return bump

def echo():
    while (got := (yield 1)) is not None:
        yield from [got, got]

loud, bump, talk = Loud(), counter(), echo()
things = [loud, loud]
print(__doc__, Point.scaled.__doc__, Point().scaled(), bump(), bump(), total)
print(next(talk), talk.send(5), next(talk))
a = b = np.arange(12).reshape(3, 4)
a[1:, ::2] += 10
first, *others = a[..., 0].tolist()
a[0, 0], a[0, 1] = a[0, 1], a[0, 0]
print(b, first, others, f"{first!r:>{len(others) + 3}} {a.sum()=}", 10**400 > 1, range(10**30)[5])
print({k: [v * w for w in range(k) if w] for k, v in enumerate("abc")}, *(i for i in (1, 2)))
print([z for i in range(3) if (z := i * 2)], (lambda u, v=2: u**v)(3), 1 < total < 3 or None)
for i in range(3):
    with contextlib.suppress(ZeroDivisionError), contextlib.nullcontext(i) as given:
        if 1 / given == 1:
            continue
        elif given:
            break
else:
    print("never")
try:
    match {"k": [1, 2]}:
        case {"k": [one, *_]}:
            raise KeyError(one)
except KeyError as error:
    print(error, i)
finally:
    del first
grown = torch.zeros(2)
grown.resize_(4).fill_(1)
print(grown, torch.vmap(lambda row: row * 2)(x[:2]), torch.rand(2), model.weight)
'''


def plain_output(path):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(path), run_name="__main__")
    return output.getvalue()


def texts(values):
    return {ast.unparse(value.node) for value in values}


def test_odd_python_prints_the_same_traced(tmp_path):
    traced = trace_source(tmp_path, ODD_PYTHON.replace("import numpy", TRAIN + "import numpy"))

    assert traced.stdout == plain_output(traced.path)
    assert "a[1:, ::2] += 10" in texts(traced.flow.values)


NAMES = st.sampled_from("abc")
EXPRESSIONS = st.recursive(
    NAMES | st.integers(0, 3).map(str),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("({} + {}) % 7", "({} and {})", "({} if a else {})", "[{}, {}][b % 2]"),
                *("max({}, {})", "sum({} for a in range({} % 3))", "(lambda b: {})({})"),
                "said({}, key={})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


def nested(header, body):
    return f"{header}\n{textwrap.indent(body, '    ')}"


STATEMENTS = st.recursive(
    st.builds("{} {} {}".format, NAMES, st.sampled_from(["=", "^="]), EXPRESSIONS)
    | st.builds("a, b = {}, {}".format, EXPRESSIONS, EXPRESSIONS)
    | st.builds("box[said({}) % 2] += {}".format, EXPRESSIONS, EXPRESSIONS),
    lambda inner: (
        st.builds("{}\n{}".format, inner, inner)
        | st.builds(nested, EXPRESSIONS.map("if {}:".format), inner)
        | st.builds(nested, st.just("for c in range(6):"), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(st.lists(STATEMENTS, min_size=6, max_size=6))
def test_any_program_does_the_same_things_in_the_same_order(tmp_path_factory, statements):
    head = "def said(it, key=0):\n    print(it, key)\n    return it\n"
    head += "a, b, c, box = 1, 2, 0, [0, 0]\n"
    source = head + "".join(f"{one}\nprint(a, b, c, box)\n" for one in statements) + TRAIN
    traced = trace_source(tmp_path_factory.mktemp("program"), source)

    assert traced.stdout == plain_output(traced.path)


def test_an_exception_keeps_its_lines_and_columns(tmp_path):
    (path := tmp_path / "train.py").write_text("def f(x):\n    return 1 + x[3]\nf([0] * 2)\n")

    def places(run):
        with pytest.raises(IndexError) as caught:
            run(path)
        frames = traceback.extract_tb(caught.tb)[-2:]
        return [(f.filename, f.lineno, f.colno, f.end_colno, f.name) for f in frames]

    assert places(trace_script) == places(plain_output)


def test_the_loss_is_followed_back_through_files_a_dataset_and_a_collate_function(tmp_path):
    (tmp_path / "shop_data.py").write_text(
        textwrap.dedent("""
        import numpy as np, pandas as pd, torch
        frame = pd.DataFrame(np.arange(60.0).reshape(20, 3), columns=["a", "b", "y"])
        beside = frame.a.max()
        class Rows(torch.utils.data.Dataset):
            def __init__(self):
                self.x = frame[["a", "b"]].to_numpy("float32") / 60
            def __len__(self):
                return 20
            def __getitem__(self, i):
                return self.x[i] * 2
        def collate(rows):
            return torch.from_numpy(np.stack(rows))
        """)
    )
    traced = trace_source(
        tmp_path,
        """
        import torch, shop_data
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for x in torch.utils.data.DataLoader(shop_data.Rows(), 5, collate_fn=shop_data.collate):
            model(x).square().mean().backward()
            optimizer.step()
        """,
    )

    behind = texts(traced.flow.behind_loss)
    assert {"frame[['a', 'b']]", "self.x[i] * 2", "np.stack(rows)"} <= behind
    assert "frame.a.max()" not in behind
    [columns] = {
        v.look.columns for v in traced.flow.values if v.look.kind == "frame" and v.shape[1] == 2
    }
    assert columns == ("a", "b")
    assert not list(tmp_path.rglob("*.pyc"))


def test_a_long_loop_is_counted_whole_and_traced_seldom(tmp_path):
    traced = trace_source(tmp_path, TRAIN + "total = 0\nfor i in range(100_003):\n    total += i\n")

    [addition] = traced.flow.nodes(ast.AugAssign)
    assert traced.flow.runs(addition) == 100_003
    assert len(traced.flow.at(addition)) < 30


def test_a_helper_is_traced_for_each_caller_however_often_it_has_run(tmp_path):
    source = "def twice(v):\n    return v * 2\nmany = [twice(x) for _ in range(70)]\nz = twice(y)\n"
    flow = trace_source(tmp_path, TRAIN + source).flow

    last = flow.first(flow.calls("twice")[-1])
    assert "torch.randint(2, (32,))" in texts(ancestors([last]))
    assert "torch.randn(32, 4)" not in texts(ancestors([last]))


def test_no_example_is_saved(tmp_path):
    source = """
import numpy as np
rows = np.sin(np.arange(50.0))
names = ["".join(["Ada ", "Love", "lace"]), "b"]
one = rows[7]
doubled = one * 2
for item in rows[20:30]:
    same = item
"""
    run = trace_source(tmp_path, TRAIN + source).result.main_run
    looks = [made.look for record in run.all(Values) for made in record.made if made.look]

    numbers = [look.low for look in looks if look.kind == "number" and look.type == "float64"]
    assert numbers
    assert set(numbers) == {None}
    assert b"Lovelace" not in msgspec.msgpack.encode(run.all(Values))


def test_a_file_that_cannot_be_traced_runs_as_it_is_and_is_named(tmp_path):
    (tmp_path / "big_table.py").write_text(f"# {'x' * MAX_BYTES}\nSIZE = 3\n")
    traced = trace_source(tmp_path, TRAIN + "import big_table\nprint(big_table.SIZE)\n")

    assert traced.stdout == "3\n"
    [problem] = traced.result.problems
    assert "big_table.py ran untraced (it has over 256 KB)" in problem


def test_a_traced_model_can_be_scripted_and_converted(tmp_path):
    source = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)
    def forward(self, x):
        return self.layer(x).relu() + 1
net = Net()
graph = torch.fx.symbolic_trace(net)
print(torch.equal(graph(x), torch.jit.trace(net, x)(x)), net.double()(x.double()).dtype)
"""
    assert trace_source(tmp_path, TRAIN + source).stdout == f"True {torch.float64}\n"
