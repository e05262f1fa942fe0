"""Detection of user code that has changed since a run or a policy was saved."""

import functools
import platform
import runpy
import shutil
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from helpers import STORED, read_files, run_command

import keepaway
from keepaway import InputError, toolkit
from keepaway.agents.user_code.dependencies import is_user_file
from keepaway.storage import function_cache
from keepaway.storage.fingerprints import compute_function_fingerprint
from keepaway.storage.inputs import find_changed_components

MINIMAL_OVERRIDES = {"budget.hours": 0.2, "test.episodes": 20}
SOURCE = """
import numpy as np
from pathlib import Path
from keepaway import toolkit as kw
import limits

SCALE = 1.0
WEIGHTS = np.load(Path(__file__).with_name("weights.npy"))
player = "unrelated to situation.player"

def is_near(distance, limit):
    return distance < limit

def make_policy(threshold):
    def policy(situation, bias=0.0):
        limit = SCALE * threshold + WEIGHTS[0] + limits.MARGIN + bias + 0 * situation.player
        return int(is_near(kw.space(situation, kw.me(situation)), limit))
    return policy

policy = make_policy(5.0)
"""


def write_project(directory="project", source=SOURCE, weight=0.0, margin=0):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "user.py").write_text(source)
    Path(directory, "limits.py").write_text(f"MARGIN = {margin}")
    np.save(Path(directory, "weights.npy"), [weight])
    return f"{directory}/user.py:policy"


def make_policy(threshold):
    def select_action(situation):
        return int(toolkit.space(situation, toolkit.me(situation)) < threshold)

    return select_action


@pytest.fixture
def train(train_without_mlflow, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # A .pyc hides edits within a second.
    overrides = MINIMAL_OVERRIDES | {"search.population": 4, "search.elites": 2}
    return functools.partial(train_without_mlflow, "get-open", overrides=overrides, out="run")


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(function_cache, "_CACHE_DIRECTORY", tmp_path / "function-cache")
    return tmp_path / "function-cache"


def test_resume_names_changed_closure(train):
    expected = train(pass_policy=make_policy(5.0)).as_dict()
    assert train(pass_policy=make_policy(5.0)).as_dict() == expected
    with pytest.raises(InputError, match=r"pass\.policy .*threshold was 5\.0 and is now 0\.0"):
        train(pass_policy=make_policy(0.0))


def test_resume_names_each_kind_of_change(train):
    expected = train(pass_policy=write_project()).as_dict()
    files = read_files("run")
    for change, message in [
        ({"source": SOURCE.replace("SCALE = 1.0", "SCALE = 2.0")}, "SCALE was 1.0 and is now 2.0"),
        ({"source": SOURCE.replace("bias=0.0", "bias=0.5")}, "bias was 0.0 and is now 0.5"),
        ({"source": SOURCE.replace("distance <", "distance >")}, "code of is_near differs"),
        ({"source": SOURCE.replace("kw.me(", "kw.ball(")}, r"\(the code differs\)"),
        ({"weight": 1.0}, "value of WEIGHTS differs"),
        ({"margin": 10}, "limits.MARGIN was 0 and is now 10"),
    ]:
        with pytest.raises(InputError, match=message):
            train(pass_policy=write_project(**change))
    assert read_files("run") == files
    equivalent_source = "# a comment\n" + SOURCE.replace("unrelated", "not related")
    assert train(pass_policy=write_project("moved", equivalent_source)).as_dict() == expected


def test_code_option_rejects_changed_data(train, cache_directory):
    expected_cycles = train(pass_policy=write_project()).cycles
    write_project(weight=-5.0)
    assert keepaway.evaluate("run", episodes=20).cycles == expected_cycles  # From the cache.
    shutil.rmtree(cache_directory)
    with pytest.raises(InputError, match="value of WEIGHTS differs"):
        keepaway.evaluate("run", code=["project/user.py"])
    write_project("moved")
    assert keepaway.evaluate("run", episodes=20, code="moved/user.py").cycles == expected_cycles


def test_compare_separates_runs_by_code(train):
    for threshold, seed in (5.0, 0), (5.0, 1), (0.0, 2):
        train(pass_policy=make_policy(threshold), seed=seed, out=f"run{seed}")
    rows = keepaway.compare("run0", "run1", "run2").scores
    assert [(row["label"].partition(":select_action ")[2], row["runs"]) for row in rows] == [
        ("(threshold=5.0)", 2),
        ("(threshold=0.0)", 1),
    ]


def test_compare_separates_logs_by_takers_code():
    for name, threshold in ("a", 5.0), ("b", 0.0), ("c", 5.0):
        options = {"episodes": 2, "overrides": {"test.cap_s": 10}, "kwy": f"{name}.kwy"}
        keepaway.evaluate(taker_policy=make_policy(threshold), **options)
    rows = keepaway.compare("x=a.kwy", "x=b.kwy", "x=c.kwy").scores
    assert [row["runs"] for row in rows] == [2, 1]


def test_evaluate_follows_edited_helper_module(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("user.py").write_text("import choice\ndef policy(s):\n    return choice.get_action()")
    cycles = []
    for action in 0, 1:
        Path("choice.py").write_text(f"def get_action():\n    return {action}")
        cycles.append(keepaway.evaluate(pass_policy="user.py:policy", episodes=20).cycles)
    assert keepaway.evaluate(pass_policy="hold", episodes=20).cycles == cycles[0] != cycles[1]


def test_evaluate_follows_module_without_file(monkeypatch):
    config = ModuleType("user_config")
    monkeypatch.setitem(sys.modules, "user_config", config)
    cycles = []
    for config.action in 0, 1:
        cycles.append(keepaway.evaluate(pass_policy=lambda _: config.action, episodes=20).cycles)
    assert cycles[0] != cycles[1]


def test_format_1_run_is_checked_without_fingerprints(train_without_mlflow, cache_directory):
    shutil.copytree(STORED / "project-format-1", ".", dirs_exist_ok=True)
    options = {"pass_policy": "threshold.py:policy", "out": "run"}
    train = functools.partial(train_without_mlflow, "pass", **options)
    result = train(overrides={"budget.hours": 1, "test.episodes": 20})
    assert result.opponent == result.hand_coded.opponent == "hand-coded"
    expected_cycles = keepaway.evaluate("run", episodes=20).cycles
    assert keepaway.evaluate("run", episodes=20, code=["threshold.py"]).cycles == expected_cycles

    np.save("offsets.npy", [0.0])
    with pytest.raises(InputError, match="value of OFFSETS differs"):
        train(overrides={"budget.hours": 2, "test.episodes": 20})
    with pytest.raises(InputError, match="value of OFFSETS differs"):
        keepaway.evaluate("run", code=["threshold.py"])
    np.save("offsets.npy", [3.0])
    shutil.rmtree(cache_directory)
    with pytest.warns(UserWarning, match=r"pass\.policy reads, so they cannot be verified"):
        assert train(overrides={"budget.hours": 2, "test.episodes": 20}).simulated_hours > 1


@pytest.mark.parametrize(
    "make_value",
    [
        lambda number: (1, [number]),
        lambda number: {"a": {number}},
        lambda number: SimpleNamespace(limit=np.float32(number)),
        lambda number: functools.partial(max, number),
        lambda number: np.zeros(2, [np.int32, np.float32][number]),
        lambda number: [toolkit.me, toolkit.ball][number],
        lambda number: [make_policy(number)],
    ],
)
def test_fingerprint_follows_nested_values(make_value):
    policies = (make_policy(make_value(number)) for number in (0, 0, 1))
    original, repeated, changed = map(compute_function_fingerprint, policies)
    assert original == repeated != changed


def test_fingerprint_covers_file_read_at_run_time():
    def read_action(situation):
        return int(Path("action.txt").read_text())

    Path("action.txt").write_text("0")
    before = compute_function_fingerprint(read_action)
    Path("action.txt").write_text("1")
    after = compute_function_fingerprint(read_action)
    assert find_changed_components(before, after) == ["content of action.txt"]


def test_fingerprint_ignores_file_written_at_run_time():
    def log_and_hold(situation):
        with Path("trace.log").open("a") as log:
            print(situation, file=log)

    log_and_hold(None)
    before = compute_function_fingerprint(log_and_hold)
    log_and_hold(None)
    assert compute_function_fingerprint(log_and_hold) == before


def test_source_digest_follows_indentation_but_not_comments():
    def compute_source_digest(name, last_lines):
        Path(name).write_text(
            f"def policy(s):\n    for n in range(2):\n        s = n\n{last_lines}"
        )
        return compute_function_fingerprint(runpy.run_path(name)["policy"])["code"].split()[2]

    original = compute_source_digest("a.py", "    return s")
    assert compute_source_digest("b.py", "\n    # comment\n    return s  # comment\n") == original
    assert compute_source_digest("c.py", "        return s") != original


def test_code_option_accepts_random_start(train_without_mlflow):
    Path("user.py").write_text(
        "import numpy as np\nfrom keepaway import toolkit as kw\n"
        "@kw.parameters(np.random.normal(size=1))\ndef policy(s, p):\n    return int(p[0] > 0)"
    )
    overrides = MINIMAL_OVERRIDES | {"budget.hours": 0.5}
    result = train_without_mlflow("pass", overrides=overrides, pass_policy="user.py:policy")
    assert keepaway.evaluate(result.policy, code="user.py", episodes=20).cycles == result.cycles


def test_is_user_file_excludes_libraries_behind_symlinks():
    assert not is_user_file(shutil.__file__)
    assert not is_user_file(np.__file__)


def test_fingerprint_is_equal_across_processes():
    program = """
from keepaway.storage.fingerprints import compute_function_fingerprint
NAMES = {"a", "b", "c", "d"}
print(compute_function_fingerprint(lambda s: s in NAMES or s in {"x", "y", "z"}))
"""
    first, second = (
        run_command(sys.executable, "-c", program, PYTHONHASHSEED=seed) for seed in "12"
    )
    assert "value of NAMES" in first.stdout
    assert first.stdout == second.stdout


def test_fingerprint_compares_source_across_python_versions():
    current = compute_function_fingerprint(make_policy(1))
    version, _, source_digest = current["code"].split()
    assert version == platform.python_version()
    for code_component, expected in [
        (f"3.12.1 changed {source_digest}", []),
        ("3.12.1 changed changed", ["code"]),
        (f"{version} changed {source_digest}", ["code"]),
    ]:
        assert find_changed_components(current, current | {"code": code_component}) == expected
