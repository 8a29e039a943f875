import pytest

from gradsleuth.source.code import Code
from gradsleuth.source.edits import edit
from gradsleuth.source.patch import patch_of
from gradsleuth.source.project import Project
from gradsleuth.source.settings import changes_to, setting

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
    "yaml": {
        "train.py": "c = yaml.safe_load(open('c.yaml'))\nSGD(p, c['optim']['lr'])",
        "c.yaml": "# lr: 0.5\ndrop: 0.5\noptim:\n  lr: RATE  # tuned",
    },
    "json": {"train.py": "SGD(p, load('c.json')['lr'])", "c.json": '{"min_lr": 0.5, "lr": RATE}'},
}


def changes(folder, files, seen):
    files = {"train.py": files} if isinstance(files, str) else dict(files)
    files["train.py"] = "DROPOUT = 0.5\n" + files["train.py"]
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text.replace("RATE", "0.5") + "\n")
    script = folder / "train.py"
    project = Project(Code({str(script): script.read_text()}))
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
