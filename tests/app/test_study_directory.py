"""How a study creates, moves and preserves the files in its directory."""

import shutil
from pathlib import Path

import pydantic
import pytest
from helpers import STORED, read_csv, read_files

import keepaway
from keepaway.settings.loading import load_training_settings
from keepaway.studies.sweep import compute_settings_digest

STORED_PROJECT = STORED / "project-format-1"


@pytest.fixture
def run_study(disabled_mlflow):
    shutil.copy(STORED_PROJECT / "study.toml", ".")
    return lambda out, **options: keepaway.study("study.toml", out=out, workers=0, **options)


def test_quick_and_full_study_share_directory_in_either_order(run_study):
    run_study("full-first")
    Path("full-first/scores.pdf").write_text("user data")
    full_files = read_files("full-first")
    quick_result = run_study("full-first", quick=True)
    assert quick_result.folder == str(Path("full-first/quick-study").absolute())
    assert read_files("full-first").items() > full_files.items()

    run_study("quick-first", quick=True)
    Path("quick-first/notes.txt").write_text("user data")
    run_study("quick-first")
    for name in "runs.csv", "quick-study/runs.csv":
        assert read_csv(f"quick-first/{name}") == read_csv(f"full-first/{name}")
    policies = (
        Path(name, "task.delay=0/seed0/policy.npz") for name in ("quick-first", "full-first")
    )
    assert len({path.read_bytes() for path in policies}) == 1
    assert Path("quick-first/notes.txt").read_text() == "user data"


def test_format_1_quick_study_resumes_then_moves_to_subdirectory(run_study):
    shutil.copytree(STORED_PROJECT / "study", "s")
    stored = read_files("s")
    assert run_study("s", quick=True).folder == str(Path("s").absolute())
    assert Path("s/swept.json").read_bytes() == stored["swept.json"]
    run_study("s")
    policy = "task.delay=0/seed0/policy.npz"
    assert Path("s/quick-study", policy).read_bytes() == stored[policy]


def test_format_1_full_study_with_quick_budget_is_not_moved(run_study):
    shutil.copytree(STORED_PROJECT / "study", "s")
    Path("s/wins.csv").write_text("user data")
    run_study("s", overrides={"budget.steps": 20_000})
    assert not Path("s/quick-study").exists()
    assert Path("s/wins.csv").read_text() == "user data"
    assert read_csv("s/replaced-files/scores.csv") == read_csv(STORED_PROJECT / "study/scores.csv")


def test_study_deletes_only_unmodified_reports(run_study):
    run_study("s", quick=True)
    user_files = {"runs.pdf": "user data", "wins.csv": "user data", "effects.csv": "annotated"}
    for name, text in user_files.items():
        Path("s", name).write_text(text)
    Path("s/scores.csv").write_text("annotated")
    Path("study.toml").write_text(
        'recipe = "load-unload"\nseeds = 1\nquick.settings.budget.steps = 20_000'
    )
    with pytest.warns(UserWarning, match=r"scores\.csv .* moved it to .*replaced-files"):
        run_study("s", quick=True)
    assert {name: Path("s", name).read_text() for name in user_files} == user_files
    assert Path("s/replaced-files/scores.csv").read_text() == "annotated"
    assert not Path("s/effects.png").exists()  # The study no longer has a grid.


def test_interrupted_study_keeps_reports(run_study, monkeypatch):
    run_study("s", quick=True)
    reports = {name: content for name, content in read_files("s").items() if "/" not in name}

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("keepaway.studies.report.write_effects", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_study("s", quick=True)
    assert read_files("s").items() > reports.items()


@pytest.mark.parametrize(
    ("world", "overrides", "stored_digest"),
    [
        ("grid-world", {}, "7444d16c31b4b1fc"),
        (
            "grid-world",
            {"learner.transfer": 1000, "task.action_noise": 1e-7, "seed": 3},
            "f58f3ba68453be26",
        ),
        ("heaven-hell", {}, "a6f323a5a9a4e690"),
        ("load-unload", {"gpomdp.taps": [0.0, 1.0]}, "218eef57cbc02867"),
    ],
)
def test_sweep_digest_ignores_new_key_at_default(world, overrides, stored_digest):
    """The expected digests are those of format 1."""
    settings = load_training_settings(world, overrides)
    extended_model = pydantic.create_model(
        "ExtendedSettings", __base__=type(settings), new_key=(int, 0)
    )
    assert (
        compute_settings_digest(settings)
        == compute_settings_digest(extended_model(**dict(settings)))
        == stored_digest
    )
    assert compute_settings_digest(extended_model(**dict(settings), new_key=1)) != stored_digest
