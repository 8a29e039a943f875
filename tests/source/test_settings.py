import math

import pytest

from gradsleuth.probe.settings.files import config_files
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Declined, Keyword, Replace, SetValue, edit
from gradsleuth.source.patch import patch_of
from gradsleuth.source.project import Project
from gradsleuth.source.settings import changes_to, respecting, setting
from gradsleuth.trace.settings import Setting, Settings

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


READS = "c = yaml.safe_load(open('c.yaml'))\n"
FOLDER = {
    "train.py": "c = load(f'conf/{name}.yaml')\nSGD(p, c.lr)",
    "conf/a.yaml": "momentum: 0.1\nlr: 0.5",
    "conf/b.yaml": "momentum: 0.9\nlr: RATE",
}
# The files, and the arguments.
IN_FILES = {
    "yaml": (
        {
            "train.py": f"{READS}SGD(p, c['optim'].get('lr', 0.5))",
            "c.yaml": "# lr: 0.5\ndrop: 0.5\noptim:\n  lr:   RATE  # tuned",
        },
        [],
    ),
    "json": (
        {"train.py": "SGD(p, load(argv[1])['lr'])", "c.json": '{\t"é": 0.5, "lr":RATE}'},
        ["c.json"],
    ),
    "toml": (
        {
            "train.py": "SGD(p, c.optim.lr)",
            "c.toml": "note = '''lr = 0.5'''\n[other]\nlr = 0.5\n[optim]\nlr = RATE # tuned",
        },
        ["--config=c.toml"],
    ),
    "one of two optimizers": (
        {
            "train.py": f"{READS}SGD(p, c.critic.lr)",
            "c.yaml": "{actor: {lr: 0.5}, critic: {lr: RATE}}",
        },
        ["actor.lr=0.5"],
    ),
    "quoted": ({"train.py": f"{READS}SGD(p, float(c.lr))", "c.yaml": "lr: 'RATE'"}, []),
    "an anchor": ({"train.py": f"{READS}SGD(p, c.lr)", "c.yaml": "base: &b RATE\nlr: *b"}, []),
    "a reference": ({"train.py": f"{READS}SGD(p, c.lr)", "c.yaml": "a: {b: RATE}\nlr: ${a.b}"}, []),
    "a base file": (
        {"train.py": f"{READS}SGD(p, c.lr)", "c.yaml": "_base_: b.yaml", "b.yaml": "lr: RATE"},
        [],
    ),
    "a parameter that a library fills": (
        {"train.py": f"{READS}def build(eta=0.1):\n    SGD(p, eta)", "c.yaml": "eta: RATE"},
        [],
    ),
    "the file of a folder that agrees with the settings": (FOLDER, []),
}
# The source, the arguments, and those arguments when corrected.
IN_ARGUMENTS = {
    "an override": ("SGD(p, c.optim.lr)", "optim.lr=0.5 min_lr=0.5", "optim.lr=0.02 min_lr=0.5"),
    "an option at its default": (PROJECTS["argparse"], "-l 0.5 --b 0.5", "-l 0.02 --b 0.5"),
    "the last of two": (
        PROJECTS["argparse dest"],
        "--speed 0.5 --speed=5e-1",
        "--speed 0.5 --speed=0.02",
    ),
    "a parameter": (PROJECTS["keyword default"], "--rate 0.5", "--rate 0.02"),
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
    values = (Setting("lr", 0.5), Setting("momentum", 0.9))
    read = config_files(arguments, [script.read_text()], values, [str(folder)], math.inf)
    code = Code({str(script): script.read_text()}, settings=Settings(values, files=read))
    return files, Project(code, command=["train.py", *arguments])


def changes(folder, files, seen, arguments=()):
    files, project = project_of(folder, files, arguments)
    nodes = setting(project, project.calls("SGD")[0], 1, "lr")
    found = changes_to(project, nodes, seen, 0.02)
    return files, [patch_of(edit("", change), project) for change in found]


@pytest.mark.parametrize(
    ("files", "arguments"),
    [*((files, []) for files in PROJECTS.values()), *IN_FILES.values()],
    ids=[*PROJECTS, *IN_FILES],
)
def test_a_value_is_changed_where_it_is_set(files, arguments, tmp_path):
    files, found = changes(tmp_path, files, 0.5, arguments)
    assert not found[0].words
    assert found[0].texts == {
        str(tmp_path / name): text.replace("RATE", "0.02") + "\n"
        for name, text in files.items()
        if "RATE" in text
    }


def test_a_default_that_the_command_line_overrode_is_left_alone(tmp_path):
    assert changes(tmp_path, PROJECTS["argparse"], seen=0.7)[1] == []


@pytest.mark.parametrize(("text", "given", "corrected"), IN_ARGUMENTS.values(), ids=IN_ARGUMENTS)
def test_an_argument_is_corrected_and_no_file_is_changed(text, given, corrected, tmp_path):
    _, [patch] = changes(tmp_path, text, 0.5, words := given.split())
    for index, (_, new) in patch.words.items():
        words[index] = new
    assert (words, patch.texts) == (corrected.split(), {})


def test_a_value_from_the_environment_is_left_to_the_user(tmp_path):
    _, [patch] = changes(tmp_path, "SGD(p, float(os.getenv('ETA', 0.5)))", 0.5)
    assert "`ETA=0.5` is set in the environment" in patch.declined
    assert "try `ETA=0.02`" in patch.declined and not patch.texts


def test_a_file_that_the_script_writes_sets_nothing(tmp_path):
    text = PROJECTS["argparse"] + "\njson.dump(vars(a), open('config.json', 'w'))"
    _, [patch] = changes(tmp_path, {"train.py": text, "config.json": '{"learning_rate": 0.5}'}, 0.5)
    assert list(patch.texts) == [str(tmp_path / "train.py")]


@pytest.mark.parametrize("name", ["in the call", "dataclass"])
def test_a_config_that_the_value_does_not_come_from_has_no_say(name, tmp_path):
    files = {
        "train.py": f"{PROJECTS[name]}\nOTHERS = 'conf'",
        "conf/old.yaml": "rate: 0.5\nlr: 0.5",
    }
    patch = changes(tmp_path, files, 0.5, ["--min-lr", "0.5"])[1][0]
    assert (list(patch.texts), patch.words) == ([str(tmp_path / "train.py")], {})


@pytest.mark.parametrize(
    ("call", "arguments", "code", "kind", "value"),
    [
        ("Step(gamma=0.1)", ["--gamma", "0.1"], "0.9", Keyword, "0.9"),
        ("Step(gamma=a.gamma)", [], "0.9", Replace, "0.9"),
        ("Step(gamma=a.gamma)", ["--gamma", "0.1"], "0.9", SetValue, "0.9"),
        ("Step(gamma=a.gamma / 2)", ["--gamma", "0.1"], "(a.gamma / 2) * 3", SetValue, "0.3"),
        ("Step(gamma=1 - a.gamma)", ["--gamma", "0.1"], "0.9", Declined, None),
        ("Step(gamma=a.gamma)", ["--gamma", "0.1"], "a.gamma ** 2", Keyword, "a.gamma ** 2"),
        ("Step(gamma=a.size)\nrange(a.size)", ["--size", "3"], "9", Declined, None),
        ("Step(gamma=library.settings.decay)", [], "0.9", Declined, None),
        ("Step(**{'size': 1})", [], "0.9", Keyword, "0.9"),
        ("Step(**config.schedule)", [], "0.9", Declined, None),
        ("instantiate(config.schedule)", [], "0.9", Declined, None),
        ("instantiate(config.schedule)", ["other.gamma=0.1"], "0.9", Declined, None),
        ("instantiate(config.schedule)", ["schedule.gamma=min"], '"max"', SetValue, "max"),
        ("instantiate(config.schedule)", ["schedule.gamma=false"], "True", SetValue, "true"),
    ],
)
def test_no_constant_is_put_over_a_setting(call, arguments, code, kind, value, tmp_path):
    text = f"parser.add_argument('--gamma', default=0.1)\n{call}"
    _, project = project_of(tmp_path, text, arguments)
    made = respecting(project, Keyword(project.calls("Step", "instantiate")[0], "gamma", code))
    assert (type(made), getattr(made, "code", getattr(made, "value", None))) == (kind, value)
