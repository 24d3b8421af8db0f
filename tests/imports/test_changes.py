"""Calls that a release refuses are found by their resolved names, and get an exact edit."""

import ast

import pytest

from cudalock.imports.changes.matching import find_matches, matches_at
from cudalock.imports.changes.table import known_changes
from cudalock.logs.causes import find_causes

WHOLE_MODEL = "import torch\nsaved = torch.load(path)\nsaved['model'].float().eval()\n"
PLATEAU = "from torch.optim.lr_scheduler import ReduceLROnPlateau as R\n"


def matches(source, **others):
    found = find_matches({"train.py": source, **others})
    return [match for group in found.values() for match in group]


def warnings(result):
    return [found for found in result.json["findings"] if found["severity"] == "warning"]


@pytest.mark.parametrize(
    "change", [row for row in known_changes() if row.example], ids=lambda row: row.what
)
def test_a_row_finds_its_example_and_not_the_edited_one(change):
    assert bool(change.rewrite) != bool(change.edited)
    found = find_matches({"a.py": change.example})
    if change.needs_error or not change.calls:
        assert change.errors
        assert not found
        return
    (match,) = found[change]
    edited = change.edited or match.edit.applied(change.example)
    ast.parse(edited)
    assert change not in find_matches({"a.py": edited})


@pytest.mark.parametrize(
    "source",
    [
        "import torch as th\nth.stft(x, 8)",
        "def f():\n    from torch import stft as s\n    s(x, 8)",
        "import torch\ntransform = torch.stft\ntransform(x, 8)",
        "import gym\nclass A:\n    def f(self): self.env = gym.make('a')\n    def g(self):\n"
        "        a, b, c, d = self.env.step(0)",
        "import gym\ndef f(env):\n    env = gym.make(env)\n    if x: env.seed(1)",
        "from torch.utils import data\nclass A(data.Sampler[int]):\n    def __init__(self):\n"
        "        super(A, self).__init__(None)",
        "import torch\ntry:\n    a\n    b\n    c\n    torch.stft(x, 8)",
        "import torch\nclass A:\n    torch = 1\n    def f(self): torch.stft(x, 8)",
        "import numpy\nnumpy.fromstring(data, 'u1', sep='')",
    ],
)
def test_a_call_is_found_under_any_name(source):
    ending = "\nexcept Exception:\n    log()" if "try:" in source else ""
    assert [match.line for match in matches(source + ending)] == [source.count("\n") + 1]


@pytest.mark.parametrize(
    "source",
    [
        "import torch\n# torch.stft(x, 8)\n'torch.stft(x, 8)'",
        "import torch\ntorch.stft(x, 8, **options)\ntorch.stft(*arguments)",
        "import torch\ntorch.stft(x, 8, 2, 8, None, True, 'reflect', False, True, True)",
        "import torch\ndef f(torch): torch.stft(x, 8)",
        "from . import torch\ntorch.stft(x, 8)",
        "from ruamel.yaml import YAML\nyaml = YAML()\nyaml.load(file)",
        "try:\n    import gymnasium as gym\nexcept ImportError:\n    import gym\n"
        "gym.make('a').seed(1)",
        "import gym\nenv = gym.make('a')\nif old:\n    env = Wrapper(env)\nenv.seed(1)",
        "import gym\nenv = gym.make('a')\nstate, *rest, a, b = env.step(0)",
        "import torch\ntry:\n    torch.symeig(a)\nexcept RuntimeError:\n    torch.linalg.eigh(a)",
        "import torch\ntry:\n    torch.linalg.eigh(a)\nexcept AttributeError:\n    torch.symeig(a)",
        "import torch\nif torch.__version__ < '1.8':\n    torch.rfft(x, 1)",
        "import torch\nmodern = hasattr(torch, 'linalg')\ny = f(x) if modern else torch.eig(x)",
        "import torch\ndef f():\n    if TORCH_1_9:\n        return g()\n    return torch.eig(x)",
        "import torch\nnet.load_state_dict(torch.load(path)['model'])\nnet.eval()",
        "import torch\nmel = torch.load(path).to(device).half().squeeze(0)",
        "import torch\nsaved = torch.load(path)\nsaved['args'].get('rate')",
        "import torch\nnet = torch.load(path)\nnet = Net(net)\nnet.eval()",
        "import torch\nx = torch.load(path)\nif isinstance(x, Module):\n    x = x.state_dict()",
        WHOLE_MODEL.replace("path", "path, weights_only=False"),
        "import numpy\nnumpy.fromstring(text, sep=' ')\nnumpy.array(x, copy=False).view(-1)",
        "import torch\ntorch.optim.Adam(p, betas=(0.0, 0.9))\ntorch.optim.Adam(p, betas=(a, b))",
        "import transformers\nclass A(transformers.Trainer):\n    def __init__(self, tokenizer): 1"
        "\nA(tokenizer=t)",
        "import torch\na = b\nb = a\na.stft(x)\nprint 'python 2'",
        "import torch\na = b\nb = a\na.stft(x)",
    ],
)
def test_what_may_work_is_left_alone(source):
    assert matches(source) == []


@pytest.mark.parametrize(
    "use",
    [
        "x['args'].rate",
        "if a:\n    x = Net()\nx.train()",
        "net = x['net'].cuda()\nnet.parameters()",
    ],
)
def test_a_load_is_found_by_what_is_done_with_its_result(use):
    assert [match.line for match in matches(f"import torch\nx = torch.load(f)\n{use}")] == [2]


def test_a_project_that_allows_its_classes_is_left_alone():
    assert len(matches(WHOLE_MODEL)) == 1
    assert matches(WHOLE_MODEL, setup="torch.serialization.add_safe_globals([Net])") == []


@pytest.mark.parametrize(
    ("head", "old", "new"),
    [
        (PLATEAU, "R(o, verbose=True)", "R(o)"),
        (PLATEAU, "R(verbose=(True), optimizer=o)", "R(optimizer=o)"),
        (PLATEAU, "R(\r\n  o,\r\n  verbose = 1,\r\n)", "R(\r\n  o,\r\n)"),
        (PLATEAU, "R(o,  # a, (b\n  verbose=1)", "R(o,  # a, (b\n  )"),
        (PLATEAU, "R(o, verbose=1,  # why\n  **more)", "R(o, # why\n  **more)"),
        (
            "\ufeffimport librosa; é = 'é'; ",
            "librosa.load(('é'), (a or b), mono=False)",
            "librosa.load(('é'), sr=(a or b), mono=False)",
        ),
        (
            "import torch as th\n",
            "th.stft(x, 8,  # size\n)",
            "th.view_as_real(th.stft(x, 8, return_complex=True,  # size\n))",
        ),
        ("import torch\n", "torch.solve(A=a, input=b)", "(torch.linalg.solve(a, b), None)"),
    ],
)
def test_an_edit_keeps_the_layout_and_the_comments(head, old, new):
    (match,) = matches(f"{head}{old}  # end")
    assert match.edit.applied(f"{head}{old}  # end") == f"{head}{new}  # end"


def test_an_edit_names_the_module_that_it_needs():
    (match,) = matches("from torch import stft\nstft(x, 8)")
    assert match.edit.new == "torch.view_as_real(stft(x, 8, return_complex=True))"
    assert match.edit.imports == ("torch",)


@pytest.mark.parametrize(
    "source",
    ["import torch\ntorch.symeig(a, upper=False)", "import gym\nseed = gym.make(a).seed\nseed(1)"],
)
def test_there_is_no_edit_where_a_part_would_be_lost_or_made_up(source):
    (match,) = matches(source)
    assert match.edit is None


def test_an_error_points_to_the_call_in_a_whole_file():
    (change,) = (row for row in known_changes() if "*.view()" in row.calls)
    source = "a.view(-1)\n(b + c).view(\n    -1).sum()\n"
    (match,) = matches_at(change, "a.py", source, 2)
    assert match.edit.applied(source) == "a.view(-1)\n(b + c).reshape(\n    -1).sum()\n"


def test_solve_holds_a_package_back_or_says_the_edit(world):
    for version in ("5.4", "6.0"):
        world.publish(f"pyyaml {version}", files={"yaml/__init__.py": "def load(stream): pass"})
    world.write("unused/old.py", "import yaml\nyaml.load(f)\n")
    world.write("train.py", "import yaml, config\n")
    world.write("config.py", "")
    assert world.solve("pyyaml").locked == {"pyyaml": "6.0"}
    world.write("config.py", "import yaml as y\ndef read():\n    y.load(open('a'))\n")
    assert world.solve("pyyaml", "--upgrade").locked == {"pyyaml": "5.4"}
    (warning,) = warnings(world.solve("pyyaml>=6"))
    assert "in config.py:3, write y.safe_load(open('a')) for y.load(open('a'))" in warning["fix"]


def test_solve_warns_where_the_python_cannot_move(world):
    world.publish("six 1.0")
    world.write("train.py", "import six\nfrom time import clock\ndef f(): return clock()\n")
    (warning,) = warnings(world.solve("six"))
    assert "train.py:3 calls time.clock, which fails from Python 3.8 on" in warning["message"]
    assert "write time.perf_counter() for clock(), and import time" in warning["fix"]


def explained(code, error, path="/home/me/main.py"):
    log = (
        f'Traceback (most recent call last):\n  File "{path}", line 7, in f\n    {code}\n{error}\n'
    )
    return [cause.finding for cause in find_causes([log])]


NO_NEXT = "AttributeError: '_MultiProcessingDataLoaderIter' object has no attribute 'next'"


def test_explain_writes_out_the_edit_for_the_tracebacks_line():
    finding = explained("x, y = self.batches.next()", NO_NEXT)[0]
    assert finding.fix.splitlines() == [
        "in /home/me/main.py:7, write next(self.batches) for self.batches.next()",
        'or: pip install "torch<1.13"',
    ]


@pytest.mark.parametrize("code", ["x = f(batches.next(),", "f(batches.next(), tape.next())"])
def test_explain_says_the_edit_in_words_where_the_call_is_not_sure(code):
    finding = explained(code, NO_NEXT)[0]
    assert finding.fix.startswith("in /home/me/main.py:7, write next(iterator) for iterator.next()")


def test_explain_moves_releases_before_it_edits_a_package():
    finding = explained("batches.next()", NO_NEXT, "/env/site-packages/learner/loop.py")[0]
    assert finding.message.startswith("learner calls .next()")
    assert finding.fix.startswith(
        'pip install "torch<1.13"\nor move on: pip install --upgrade learner'
    )


def test_an_error_with_other_causes_counts_only_at_the_call():
    error = "ValueError: too many values to unpack (expected 4)"
    assert "gym<0.26" in explained("a, b, c, d = env.step(0)", error)[0].fix
    assert explained("a, b, c, d = x.size()", error) == []


def test_switching_a_guard_off_is_never_advised_without_its_risk():
    finding = explained("torch.load(f)", "_pickle.UnpicklingError: Weights only load failed.")[0]
    assert "main.py:7, pass weights_only=False to torch.load, but only if you trust" in finding.fix
    assert "can run any code" in finding.fix
