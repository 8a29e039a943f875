import pytest

from gradsleuth.source.code import Code
from gradsleuth.source.edits import Declined, Keyword, Replace, edit
from gradsleuth.source.patch import patch_of
from gradsleuth.source.project import Project
from gradsleuth.source.settings import changes_to, respecting, setting

# The rate is written as RATE. A decoy of the same value must be left alone.
PROJECTS = {
    "in the call": "SGD(p, RATE)",
    "constant": "LR = RATE\nSGD(p, lr=LR)",
    "tuple": "EPOCHS, LR = 3, RATE\nSGD(p, lr=float(LR))",
    "argparse": "p.add_argument('-l', '--learning-rate', default=RATE)\nSGD(p, a.learning_rate)",
    "argparse dest": "p.add_argument('--speed', dest='eta', default=RATE)\nSGD(p, args.eta)",
    "dict": "C = {'drop': 0.5, 'rate': RATE}\nSGD(p, C['rate'])",
    "dict get": "SGD(p, config.get('rate', RATE))",
    "double star": "options = dict(lr=RATE)\nSGD(p, **options)",
    "group": "SGD([{'params': p, 'lr': RATE}])",
    "dataclass": "class C:\n    rate: float = field(default=RATE)\nSGD(p, C().rate)",
    "dataclass argument": "class C:\n    rate: float = 0.5\nc = C(rate=RATE)\nSGD(p, c.rate)",
    "keyword default": "def fit(p, *, rate=RATE):\n    SGD(p, rate)\nfit(p)",
    "caller": "def fit(p, rate=0.5):\n    SGD(p, rate)\nfit(p, RATE)",
    "attribute": (
        "class T:\n    def __init__(self, eta):\n        self.eta = eta\n"
        "    def fit(self):\n        SGD(p, self.eta)\nT(RATE)"
    ),
    "hparams": (
        "class M:\n    def __init__(self, eta=RATE):\n        self.save_hyperparameters()\n"
        "    def configure_optimizers(self):\n        return SGD(p, self.hparams.eta)"
    ),
    "imported name": {"train.py": "from conf import LR as R\nSGD(p, R)", "conf.py": "LR = RATE"},
    "package": {
        "train.py": "from pkg import conf\nSGD(p, conf.LR)",
        "pkg/__init__.py": "",
        "pkg/conf.py": "from .base import BASE\nLR = BASE",
        "pkg/base.py": "BASE = RATE",
    },
}


HYDRA = {
    "train.py": "@hydra.main(config_path='conf')\ndef main(c):\n    SGD(p, c.optim.lr)",
    "conf/optim/adam.yaml": "lr: 0.001",
    "conf/optim/sgd.yaml": "momentum: 0.5\nlr: RATE",
}
# The files, the arguments, and what the user is told.
OUTSIDE = {
    "yaml": (
        {
            "train.py": "c = yaml.safe_load(open('c.yaml'))\nSGD(p, c['optim'].get('lr', 0.5))",
            "c.yaml": "# lr: 0.5\ndrop: 0.5\noptim:\n  lr: RATE  # tuned",
        },
        [],
        "`lr: 0.5` is set in c.yaml:4, which `fix` does not edit: try `lr: 0.02`",
    ),
    "json": (
        {"train.py": "SGD(p, load(argv[1])['lr'])", "c.json": '{"min_lr": 0.5, "lr": RATE}'},
        ["c.json"],
        '`"lr": 0.5` is set in c.json:1',
    ),
    "a folder of configs": (HYDRA, [], "`lr: 0.5` is set in conf/optim/sgd.yaml:2"),
    "an override": (
        HYDRA,
        ["optim.lr=0.5"],
        "command line, which `fix` does not edit: try `optim.lr=0.02`",
    ),
    "an option at its default": (PROJECTS["argparse"], ["-l", "0.5"], "try `-l 0.02`"),
    "the last of two": (
        PROJECTS["argparse dest"],
        ["--speed", "0.5", "--speed=5e-1"],
        "`--speed=5e-1`",
    ),
    "a parameter": (PROJECTS["keyword default"], ["--rate", "0.5"], "try `--rate 0.02`"),
    "the environment": (
        "SGD(p, float(os.getenv('ETA', 0.5)))",
        [],
        "`ETA=0.5` is set in the environment",
    ),
}


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ETA", "0.5")


def project_of(folder, files, arguments=()):
    files = {"train.py": files} if isinstance(files, str) else dict(files)
    files["train.py"] = "DROPOUT = 0.5\n" + files["train.py"]
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("RATE", "0.5") + "\n")
    script = folder / "train.py"
    return files, Project(Code({str(script): script.read_text()}), command=["train.py", *arguments])


def changes(folder, files, seen, arguments=()):
    files, project = project_of(folder, files, arguments)
    nodes = setting(project, project.calls("SGD")[0], 1, "lr")
    return files, list(changes_to(project, nodes, seen, 0.02))


@pytest.mark.parametrize("files", PROJECTS.values(), ids=PROJECTS)
def test_a_value_is_changed_where_it_is_set(files, tmp_path):
    files, found = changes(tmp_path, files, 0.5)
    assert patch_of(edit("", found[0])).texts == {
        str(tmp_path / name): text.replace("RATE", "0.02") + "\n"
        for name, text in files.items()
        if "RATE" in text
    }


def test_a_default_that_the_command_line_overrode_is_left_alone(tmp_path):
    assert changes(tmp_path, PROJECTS["argparse"], seen=0.7)[1] == []


@pytest.mark.parametrize(("files", "arguments", "told"), OUTSIDE.values(), ids=OUTSIDE)
def test_a_value_from_outside_is_declined_and_placed(files, arguments, told, tmp_path):
    files, [found] = changes(tmp_path, files, 0.5, arguments)
    patch = patch_of(edit("", found))
    assert told in patch.declined
    # A throwaway trial may still change the file that sets it, and no other.
    assert patch.texts == {
        str(tmp_path / name): text.replace("RATE", "0.02") + "\n"
        for name, text in files.items()
        if "RATE" in text and f"in {name}" in told
    }


@pytest.mark.parametrize("name", ["in the call", "dataclass"])
def test_a_config_that_the_value_does_not_come_from_has_no_say(name, tmp_path):
    files = {
        "train.py": f"{PROJECTS[name]}\nOTHERS = 'conf'",
        "conf/old.yaml": "rate: 0.5\nlr: 0.5",
    }
    assert isinstance(changes(tmp_path, files, 0.5, ["--min-lr", "0.5"])[1][0], Replace)


@pytest.mark.parametrize(
    ("call", "arguments", "code", "declined"),
    [
        ("Step(gamma=0.1)", ["--gamma", "0.1"], "0.9", False),
        ("Step(gamma=a.gamma)", [], "0.9", False),
        ("Step(gamma=a.gamma)", ["--gamma", "0.1"], "0.9", True),
        ("Step(gamma=a.gamma / 2)", ["--gamma", "0.1"], "(a.gamma / 2) * 3", True),
        ("Step(gamma=a.gamma)", ["--gamma", "0.1"], "a.gamma ** (1 / len(loader))", False),
        ("Step(gamma=library.settings.decay)", [], "0.9", True),
        ("Step(**{'size': 1})", [], "0.9", False),
        ("Step(**config.schedule)", [], "0.9", True),
        ("instantiate(config.schedule)", [], "0.9", True),
    ],
)
def test_no_constant_is_put_over_a_setting(call, arguments, code, declined, tmp_path):
    text = f"parser.add_argument('--gamma', default=0.1)\n{call}"
    _, project = project_of(tmp_path, text, arguments)
    change = Keyword(project.calls("Step", "instantiate")[0], "gamma", code)
    assert isinstance(respecting(project, change), Declined) == declined
