import pytest
from tracing import assert_found_and_mended, trace_source

SCRIPT = """
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, links, kinds = torch.randn(30, 4), torch.randint(30, (100, 2)), torch.rand(100).round()
val_links, train_links = links[:20], links[20:]

def table_of(pairs):
    table = torch.eye(30)
    table[pairs[:, 0], pairs[:, 1]] = 1
    return table

class Net(nn.Linear):
    def forward(self, x, graph):
        return (graph if graph.is_floating_point() else table_of(graph)) @ super().forward(x)

model = Net(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
{setup}
for step in range(3):
    z = model(x, {graph}){mark}
    scores = (z[train_links[:, 0]] * z[train_links[:, 1]]).sum(1)
    optimizer.zero_grad()
    F.binary_cross_entropy_with_logits(scores, {labels}).backward()
    optimizer.step()
"""
LEAKS = {
    "by a helper": {"setup": "graph = table_of(links)  # here"},
    "in place": {"setup": "graph = torch.eye(30)\ngraph[links[:, 0], links[:, 1]] = 1  # here"},
    "as a list": {"graph": "links", "mark": "  # here"},
}
LOOK_ALIKES = {
    "the training links": {"setup": "graph = table_of(train_links)"},
    "a count of the nodes": {"setup": "graph = torch.eye(int(links.max()) + 1)"},
    "links with labels of their own": {"setup": "graph = table_of(links)", "labels": "kinds[20:]"},
}


def script(**parts):
    usual = {"setup": "", "graph": "graph", "mark": "", "labels": "torch.ones(80)"}
    return SCRIPT.format(**usual | parts)


@pytest.mark.parametrize("name", LEAKS)
def test_held_out_links_in_the_graph(tmp_path, name):
    _, after = assert_found_and_mended(tmp_path, script(**LEAKS[name]), "label-leak")
    assert not after.found("label-leak")


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert not trace_source(tmp_path, script(**LOOK_ALIKES[name])).found("label-leak")
