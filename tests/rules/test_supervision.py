"""Which trainings are judged against a constant prediction."""

import pytest
from reporting import MODEL, SETUP
from watching import watch_script

PAIR = f"""{SETUP}{MODEL}
other = nn.Linear(WIDTH, 4)
second = torch.optim.SGD(other.parameters(), lr=0.1)
for rows in torch.randint(600, (80, 30)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(FIRST, y[rows]).backward()
    optimizer.step()
    second.zero_grad()
    nn.functional.cross_entropy(other(SECOND), y[rows]).backward()
    second.step()
"""
TEXT = f"""{SETUP}text = torch.arange(500) % 9
model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 9))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for step, rows in enumerate(torch.randint(499, (80, 30))):
    token = text[:1]
    for _ in range(40 * (step % 40 == 0)):
        with torch.no_grad():
            token = model(token).argmax(1)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(text[rows]), text[rows + 1]).backward()
    optimizer.step()
"""
REGRESSION = f"""{SETUP}model = nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step, rows in enumerate(torch.randint(600, (80, 30))):
    with torch.no_grad():
        BETWEEN
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x[rows]), x[rows].flip(1)).backward()
    optimizer.step()
"""
EPISODE = "for _ in range(6 * (step % 10 == 0)): model(torch.randn(1, 8)).argmax().item()"
FORECAST = "a = x[:2]\n        for _ in range(50 * (step % 40 == 20)): a = model(a)"


def pair(width, first, second):
    return PAIR.replace("WIDTH", str(width)).replace("FIRST", first).replace("SECOND", second)


CASES = {
    "two independent models": (pair(8, "model(x[rows])", "x[rows]"), ""),
    "one trains through the other": (
        pair(4, "other(model(x[rows]))", "model(x[rows]).detach()"),
        "take turns",
    ),
    "text is generated": (TEXT, ""),
    "a forecast feeds on itself": (REGRESSION.replace("BETWEEN", FORECAST), ""),
    "one input is monitored": (REGRESSION.replace("BETWEEN", "model(x[:1]).tolist()"), ""),
    "an agent acts in bursts, for long": (
        REGRESSION.replace("(80, 30)", "(2000, 30)").replace("BETWEEN", EPISODE),
        "collects its own data",
    ),
    "an agent acts": (
        REGRESSION.replace("BETWEEN", "model(torch.randn(1, 8)).argmax().item()"),
        "collects its own data",
    ),
}


@pytest.mark.parametrize(("source", "reason"), CASES.values(), ids=CASES)
def test_why_a_training_is_not_judged(source, reason, tmp_path):
    (script := tmp_path / "train.py").write_text(source)
    watch, crash = watch_script(script)
    trainings = watch._finished.main_run.trainings
    assert crash is None and trainings
    for training in trainings:
        assert reason in training.unsupervised if reason else training.skill > 0.1
