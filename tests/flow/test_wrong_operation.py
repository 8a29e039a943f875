from flow.tiny import script
from tracing import trace_source


def test_noise_is_never_taken_for_a_slip(tmp_path):
    forward = "h = self.inner(x)\nsize = torch.exp(h)  # here\nh = h + torch.randn_like(h) * size"
    source = script(forward, loss="loss = F.cross_entropy(-model(x), y)")
    traced = trace_source(tmp_path, source.replace("range(3)", "range(6)"))
    lines = {found.line for found in traced.found("wrong-operation")}
    assert lines
    assert lines.isdisjoint({traced.marked[0], traced.marked[0] + 1})


def test_no_slip_exchanges_an_input_and_its_label(tmp_path):
    loss = (
        "given, wanted = x[:, 0] * 2, x[:, 1] * 2\n"
        "rows = torch.stack([given, given], 1)\n"
        "labels = torch.stack([wanted, wanted], 1)\n"
        "loss = F.mse_loss(-model(rows), labels[:, 0, :3])"
    )
    traced = trace_source(tmp_path, script(loss=loss).replace("range(3)", "range(6)"))
    patches = [p for found in traced.found("wrong-operation") for p in traced.patches(found)]
    texts = [patch.texts[str(traced.path)] for patch in patches]
    assert texts
    assert all("[given, given]" in text and "[wanted, wanted]" in text for text in texts)


def test_nor_where_the_model_is_given_the_labels_to_compute_its_own_loss(tmp_path):
    data = """
class Speller(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 5)

    def forward(self, tokens, targets):
        logits = self.table(tokens).view(-1, 5)
        targets = targets.view(-1)
        return F.cross_entropy(-logits, targets)
"""
    loss = "text = torch.randint(5, (6, 9))\nloss = model(text[:, :-1] + 0, text[:, 1:] + 0)"
    source = script(data=data, loss=loss).replace("model = Net()", "model = Speller()")
    traced = trace_source(tmp_path, source.replace("range(3)", "range(6)"))
    patches = [p for found in traced.found("wrong-operation") for p in traced.patches(found)]
    texts = [patch.texts[str(traced.path)] for patch in patches]
    assert texts
    assert all("table(tokens)" in text and "= targets.view" in text for text in texts)
