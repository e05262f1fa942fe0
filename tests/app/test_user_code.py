"""Loading, compiling and running user functions."""

import math
import shutil
import textwrap
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers import EXAMPLE_POLICY_FILE, KEEPAWAY_COMMAND, evaluate_episodes, run_command
from numba import literal_unroll

import keepaway
from keepaway import InputError, OwnCodeError, evaluate, toolkit
from keepaway.storage import function_cache

pytestmark = pytest.mark.usefixtures("disabled_mlflow")

MINIMAL_OVERRIDES = {"budget.hours": 3, "test.episodes": 40}


def write_policy_file(source, path="user.py"):
    Path(path).write_text("from keepaway import toolkit as kw\n" + textwrap.dedent(source))
    return f"{path}:policy"


def train(recipe, overrides=MINIMAL_OVERRIDES, **options):
    return keepaway.train(recipe, overrides=overrides, **{"workers": 0, **options})


def test_example_policies_match_hand_coded_episodes():
    policies = {
        "pass_policy": f"{EXAMPLE_POLICY_FILE}:hand_coded_pass",
        "get_open": f"{EXAMPLE_POLICY_FILE}:hand_coded_get_open",
    }
    actual = evaluate_episodes(episodes=100, taker_policy=lambda _: 0, **policies)
    assert actual == evaluate_episodes(episodes=100)


def test_marking_taker_policy_rarely_takes_held_ball():
    def mark_next_keeper(situation):
        return 1 + (toolkit.fastest_keeper(situation) + 1) % 3

    options = {"episodes": 50, "pass_policy": "hold", "overrides": {"test.cap_s": 8}}
    assert evaluate(taker_policy=mark_next_keeper, **options).taken_fraction < 0.1
    assert evaluate(**options).taken_fraction > 0.6


def test_compilation_uses_current_closure_values():
    def make_constant_policy(action):
        return lambda situation: action

    hold_results = evaluate_episodes(episodes=20, pass_policy="hold")
    assert evaluate_episodes(episodes=20, pass_policy=make_constant_policy(0)) == hold_results
    assert evaluate_episodes(episodes=20, pass_policy=make_constant_policy(1)) != hold_results


def test_best_point_skips_nan_scores_and_falls_back_to_center():
    def go_to_center(situation):
        return toolkit.best_point(situation, toolkit.point_values(-math.inf))

    def score_only_center(situation):
        distances = toolkit.point_distances(situation, 0j)
        return toolkit.best_point(situation, toolkit.where(distances < 1, 1.0, math.nan))

    expected = evaluate_episodes(episodes=10, get_open=go_to_center)
    assert evaluate_episodes(episodes=10, get_open=score_only_center) == expected


def test_signal_checks_leave_loops_unchanged():
    @numba.njit
    def sum_mixed(values):
        total = 0.0
        for value in literal_unroll(values):
            total += value
        return total

    def hold_after_loops(situation):
        squares = np.array([index * index for index in range(4)])
        count = 0
        while True:
            count += 1
            if count % 2:
                continue
            if count > 40_000:  # More than twice `CHECK_INTERVAL`.
                break
        return int(sum_mixed((1, 2.0)) + squares.sum()) + count - 40_019

    expected = evaluate_episodes(pass_policy="hold", episodes=3)
    assert evaluate_episodes(pass_policy=hold_after_loops, episodes=3) == expected


def test_search_improves_declared_parameters():
    policy = f"{EXAMPLE_POLICY_FILE}:weighted_get_open"
    result = train("get-open", {"budget.hours": 25, "test.episodes": 300}, get_open=policy)
    assert result.ci95_s[0] > evaluate(get_open=policy, episodes=300).ci95_s[1]


def test_sarsa_uses_user_features_and_reward_and_reports_hold_time():
    overrides = {
        "pass.features": f"{EXAMPLE_POLICY_FILE}:few_features",
        "budget.hours": 10,
        "test.episodes": 300,
    }
    reward = f"{EXAMPLE_POLICY_FILE}:time_less_losses"
    aligned_result = train("pass", overrides | {"pass.reward": reward})
    overrides["pass.reward"] = lambda transition: -transition.cycles
    inverted_result = train("pass", overrides)
    random_result = evaluate(pass_policy="random")
    assert aligned_result.ci95_s[0] > random_result.ci95_s[1] > inverted_result.mean_s > 0
    assert evaluate(aligned_result.run_folder, episodes=300).cycles == aligned_result.cycles


def test_file_with_sibling_module_runs_on_ray_and_is_copied_to_run(monkeypatch, tmp_path):
    Path("project").mkdir()
    Path("project/limits.py").write_text("def is_near(space, limit):\n    return space < limit\n")
    source = """
        from limits import is_near

        @kw.parameters([4.0])
        def policy(situation, limit):
            return int(is_near(kw.space(situation, kw.me(situation)), limit[0]))
    """
    policy = write_policy_file(source, "project/user.py")
    local_result = train("pass", pass_policy=policy, workers=0, out="run0")
    ray_result = train("pass", pass_policy=policy, workers=1, out="run1")
    assert Path(local_result.policy).read_bytes() == Path(ray_result.policy).read_bytes()

    shutil.rmtree("project")
    assert evaluate("run1", episodes=40).cycles == local_result.cycles

    monkeypatch.setattr(function_cache, "_CACHE_DIRECTORY", tmp_path / "empty-cache")
    with pytest.raises(InputError, match=r"never runs code.*--code \S*run1/code/user\.py"):
        evaluate("run1")
    assert evaluate("run1", episodes=40, code=["run1/code/user.py"]).cycles == local_result.cycles
    hand_coded_result = evaluate("run1", episodes=40, pass_policy="hand")
    assert hand_coded_result.cycles == local_result.hand_coded.cycles


def test_loading_isolates_sibling_modules_with_equal_names():
    source = "from util import ACTION\ndef policy(s, a=0):\n    return ACTION + a"
    policies = []
    for action in 0, 1:
        Path(f"{action}").mkdir()
        Path(f"{action}/util.py").write_text(f"ACTION = {action}")
        policies.append(write_policy_file(source, f"{action}/p.py"))
    hold_results, pass_results = (
        evaluate_episodes(episodes=20, pass_policy=policy) for policy in policies
    )
    assert hold_results == evaluate_episodes(episodes=20, pass_policy="hold") != pass_results


UNCOMPILABLE_SOURCE = """
    import json

    def policy(situation):
        return json.loads("0")
"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (UNCOMPILABLE_SOURCE, r'user.py, line 6: return json.loads\("0"\)\n.*NUMBA_DISABLE_JIT=1'),
        ("def policy(s):\n    return s.seen.bal", "'bal'.*\n.*line 3: return s.seen.bal"),
        ("def f():\n    return nothing\ndef policy(s):\n    return f()", "nothing.*\n.*line 3"),
        ("def policy(s):\n    x = 1\n    return kw.spaec(s)", "spaec.*\n.*line 4"),
        ("@kw.parameters([1])\ndef policy(s, p):\n    p[0] = 2\n    return 0", "line 4"),
        ("def policy(s):\n    return s + 1", r"add>\) found for signature: >>> add\(situation, "),
        ("def policy(s):\n    return kw.point_values(0.0)[0]", "vectors support only"),
        ("def policy(s):\n    return 0.5", "must always return an integer"),
        ("def policy(s):\n    if s.player:\n        return 0", "None on some paths"),
        ("def policy(s, weights):\n    return 0", "@parameters"),
        ("def polcy(s):\n    return 0", "did you mean polcy"),
        ("def policy(s)\n    return 0", "SyntaxError.*line 2"),
        ("x = 1 / 0", "line 2: ZeroDivisionError"),
    ],
)
def test_train_rejects_invalid_code_before_writing_files(source, message):
    with pytest.raises(InputError, match=message):
        train("get-open", pass_policy=write_policy_file(source))
    assert [path.name for path in Path().iterdir()] == ["user.py"]


def test_uncompilable_policy_runs_with_jit_disabled():
    command = [*KEEPAWAY_COMMAND, "evaluate", "--episodes", 3, "--workers", 0, "--csv", "plain.csv"]
    policy = write_policy_file(UNCOMPILABLE_SOURCE)
    process = run_command(*command, "--pass", policy, NUMBA_DISABLE_JIT="1")
    assert process.returncode == 0, process.stderr
    evaluate(pass_policy="hold", episodes=3, csv="compiled.csv")
    assert Path("plain.csv").read_text() == Path("compiled.csv").read_text()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 3", "policy returned 3 but actions are 0 to 2"),
        ("return int(kw.pass_features(s)[13])", "user.py:policy raised IndexError"),
        ("return int(s.seen.players[5].effort)", "raised IndexError"),
        ("return kw.best_point(s, kw.point_values(0.0) / 0.0) % 3", "best_point.*NaN"),
        ("return 1 // (s.player - s.player)", "raised ZeroDivisionError"),
    ],
)
def test_runtime_error_names_user_function(body, message):
    with pytest.raises(OwnCodeError, match=message):
        evaluate(pass_policy=write_policy_file(f"def policy(s):\n    {body}"))
