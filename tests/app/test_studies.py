"""Studies, and comparisons of runs and logs."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import evaluate_episodes, read_csv
from scipy import stats

import keepaway
from keepaway import InputError
from keepaway.reports.curves import compute_mean_curves
from keepaway.reports.estimates import Estimate
from keepaway.reports.grouping import RunGroup
from keepaway.reports.series import GREEDY, RunCurves
from keepaway.scores import HOLD_TIME
from keepaway.storage.episode_files import read_kwy
from keepaway.studies.definition import expand_study
from keepaway.tracking.store import TrackingStore

STUDY = """
recipe = "pass"
seeds = [1, 2]

[settings]
budget.hours = 3
test.episodes = 100

[grid]
pass.epsilon = [0.01, 1.0]
"""


def write_kwy_log(name, cycles):
    """Write a .kwy log with a byte order mark, CRLF line endings and an incomplete last line."""
    rows = (
        f"{index}\t0\t{length}\t{length}\t{'to'[index % 2]}\r\n"
        for index, length in enumerate(cycles)
    )
    Path(name).write_bytes(("# Keepers: 3\r\n" + "".join(rows) + "9\t10").encode("utf-8-sig"))


@pytest.mark.usefixtures("shared_store")
def test_study_matches_train_compare_and_mlflow():
    Path("étude 1.toml").write_bytes(STUDY.replace("\n", "\r\n").encode("utf-8-sig"))
    keepaway.study("étude 1.toml", out="s", workers=2)
    result = keepaway.study("étude 1.toml", out="s", workers=0, overrides={"seeds": [1, 2, 3]})
    settings = {"budget.hours": 3, "test.episodes": 100}
    standalone_run = keepaway.train("pass", overrides=settings, seed=2, workers=0)
    expected_policy = Path(standalone_run.policy).read_bytes()
    assert Path("s/pass.epsilon=0.01/seed2/policy.npz").read_bytes() == expected_policy

    client, experiment_id = TrackingStore.from_uri(None).connect()
    query = f"tags.mlflow.parentRunId = '{result.mlflow_run_id}'"
    children = client.search_runs([experiment_id], query)
    assert [child.info.status for child in children] == ["FINISHED"] * 6
    assert "curves.png" in [file.path for file in client.list_artifacts(result.mlflow_run_id)]

    greedy_scores, random_scores = (
        [
            json.loads(file.read_text())["mean_s"]
            for file in Path("s").glob(f"*={value}/*/result.json")
        ]
        for value in (0.01, 1.0)
    )
    first = result.scores[0]
    (difference,) = result.differences
    interval = stats.ttest_1samp(greedy_scores, 0).confidence_interval()
    assert (first["ci95_low"], first["ci95_high"]) == pytest.approx(interval)
    interval = stats.ttest_ind(random_scores, greedy_scores, equal_var=False).confidence_interval()
    assert (difference["ci95_low"], difference["ci95_high"]) == pytest.approx(interval)
    assert (first["interval_over"], first["score"]) == ("seeds", "greedy, final test")

    comparison = keepaway.compare(*sorted(Path("s").glob("*/seed*")), out="c")
    assert comparison.scores == keepaway.compare("s", out="c").scores == result.scores
    assert [row["runs"] for row in keepaway.compare("all=s").scores] == [3, 3]
    keepaway.sync("s")
    assert client.get_run(result.mlflow_run_id).info.status == "FINISHED"
    rows = read_csv("c/curves.csv")
    assert {(row["score"], row["against"]) for row in rows} == {
        (curve_type, axis) for curve_type in ("greedy", "exploring") for axis in ("hours", "wall_s")
    }
    exploring = [row for row in rows if row["score"] == "exploring" and "=1.0" in row["label"]]
    assert np.mean([float(row["mean"]) for row in exploring]) == pytest.approx(5.4, abs=0.3)
    assert Path("c/curves.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(InputError, match="not independent samples"):
        keepaway.compare("s/pass.epsilon=0.01/seed2", standalone_run.run_folder)
    with pytest.raises(InputError, match=r"task\.field was"):
        keepaway.study("étude 1.toml", out="s", overrides={"task.field": 22})


def test_mean_curve_extrapolates_only_finished_runs():
    def make_member(points, final_score):
        return RunCurves(Path(), HOLD_TIME, {}, {GREEDY: np.array(points)}, final_score, "")

    final_score = Estimate.from_samples([1, 2])
    fast_points = [(1, 1, 10), (2, 2, 20)]  # (hours, wall seconds, score)
    slow = make_member([(1, 5, 30), (2, 9, 50)], final_score)
    _, wall_curve = compute_mean_curves(RunGroup("", [make_member(fast_points, final_score), slow]))
    assert wall_curve.x[[0, -1]].tolist() == [5, 9]
    assert wall_curve.mean[[0, -1]].tolist() == [25, 35]
    _, wall_curve = compute_mean_curves(RunGroup("", [make_member(fast_points, None), slow]))
    assert len(wall_curve.x) == 0  # An unfinished run is not extrapolated.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "did you mean seeds"),
        ("seeds = [1, 1]", "distinct seeds"),
        ("grid.pass.epsilon = 0.1", "must be a non-empty list"),
        ("grid.pass.epsilon = [0.1, 7]", r"in pass.epsilon=7: pass.epsilon should be less"),
        ("recipe = 'pass'\ngrid.search.episodes = [1, 2]", "search.episodes would have no effect"),
        (
            "variants.a.search = {method = 'cma', elites = 4}\nvariants.b = {}",
            "in a: search.elites",
        ),
        ("settings.task.field = 20\ngrid.task.field = [25]", "every run overrides it"),
        ("grid.seed = [1, 2]", "from `seeds`"),
        ("seeds = 9000\ngrid.task.field = [20, 30]", "18,000 runs; the limit"),
        ("grid.task.field = [20]\nvariants.a.task.field = 30", "cannot also be set"),
    ],
)
def test_study_rejects_invalid_definition(text, message):
    Path("study.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        keepaway.study("study.toml")
    assert list(Path().iterdir()) == [Path("study.toml")]


def test_variant_directories_are_unique_and_inside_study():
    names = ["../up", "A", "a", "a/b", "a_b", "..", "学" * 200]
    Path("study.toml").write_text("".join(f'[variants."{name}"]\n' for name in names), "utf-8")
    paths = [run.relative_path for run in expand_study(Path("study.toml"), {"seeds": 1})]
    assert len({str(path).lower() for path in paths}) == len(names)
    for path in paths:
        path.mkdir(parents=True)
        assert path.resolve().parent.parent == Path.cwd()


def test_compare_computes_log_statistics():
    write_kwy_log("=1+1 $x^$ 学.kwy", [50] * 1000 + [90, 110] * 500)
    write_kwy_log("b.kwy", [40, 60])
    result = keepaway.compare("=1+1 $x^$ 学.kwy", "short=b.kwy", out="c")
    first, second = result.scores
    assert (first["mean"], second["mean"], result.differences[0]["difference"]) == (10, 5, -5)
    assert (second["label"], second["interval_over"]) == ("short", "episodes")
    assert second["ci95_high"] >= 5 + 12.706  # Student's t
    curve = [row for row in read_csv("c/curves.csv") if row["label"] == "'=1+1 $x^$ 学.kwy"]
    assert [float(row["mean"]) for row in curve] == [5] * 10 + [10] * 10
    assert float(curve[-1]["x"]) == pytest.approx(15_000 / 3600)
    Path("b.kwy").write_text("1 0 5 5 t\n2 5 x\n")
    with pytest.raises(InputError, match="line 2"):
        keepaway.compare("b.kwy")


def test_evaluate_writes_kwy_log():
    rows = evaluate_episodes(episodes=50, overrides={"test.cap_s": 15}, kwy="a.kwy")
    log = read_kwy(Path("a.kwy"))
    assert log.cycles.tolist() == [cycles for cycles, _ in rows]
    assert log.loss_count == sum(outcome != "truncated" for _, outcome in rows) < 50
    assert Path("a.kwy").read_text().split()[-3] == str(log.total_cycles)


def test_compare_accepts_unknown_outcome_letters():
    Path("a.kwy").write_text("1 0 160 160 w\n2 160 200 40 T\n")
    assert keepaway.compare("a.kwy").scores[0]["mean"] == 10


def test_compare_separates_logs_by_perception():
    for name, perception, seed in ("a", "exact", 0), ("b", "vision", 1), ("c", "exact", 2):
        overrides = {"task.perception": perception}
        keepaway.evaluate(episodes=10, seed=seed, overrides=overrides, kwy=f"{name}.kwy")
    rows = keepaway.compare("x=a.kwy", "x=b.kwy", "x=c.kwy").scores
    assert [(row["label"], row["runs"], row["perception"]) for row in rows] == [
        ("x, task.perception=exact", 2, "exact"),
        ("x, task.perception=vision", 1, "vision"),
    ]
