from flow.tiny import script
from tracing import trace_source


def test_noise_is_never_taken_for_a_slip(tmp_path):
    forward = "h = self.inner(x)\nsize = torch.exp(h)  # here\nh = h + torch.randn_like(h) * size"
    source = script(forward, loss="loss = F.cross_entropy(-model(x), y)")
    traced = trace_source(tmp_path, source.replace("range(3)", "range(6)"))
    lines = {found.line for found in traced.found("wrong-operation")}
    assert lines
    assert lines.isdisjoint({traced.marked[0], traced.marked[0] + 1})
