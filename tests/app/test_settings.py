import re
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

from keepaway import InputError
from keepaway.problems.registry import ENVIRONMENTS
from keepaway.settings.keys import flatten_keys
from keepaway.settings.loading import load_training_settings


def test_settings_precedence_is_overrides_recipe_defaults():
    settings = load_training_settings(
        "pass", {"task": {"field": 25}, "pass.epsilon": np.float64(0.5)}
    )
    assert (settings.task.field, settings.passing.epsilon) == (25, 0.5)
    assert (settings.budget.hours, settings.task.keepers) == (30, 3)


def test_recipe_accepts_bom_and_crlf():
    Path("équipe.toml").write_bytes("# réglage\r\n[task]\r\nkeepers = 4\r\n".encode("utf-8-sig"))
    assert load_training_settings("équipe.toml", {}).task.keepers == 4


def test_policy_path_is_relative_to_recipe(tmp_path):
    (tmp_path / "study/old").mkdir(parents=True)
    (tmp_path / "study/next.toml").write_text('pass.policy = "old"')
    settings = load_training_settings("study/next.toml", {})
    assert settings.passing.policy == str(tmp_path / "study/old")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"task.keeper": 4}, "unknown setting task.keeper; did you mean task.keepers?"),
        ({"field": 25}, "did you mean task.field?"),
        ({"get-open.hidden": 3}, "did you mean get_open.hidden?"),
        ({"budget": 5}, "budget.hours"),
        ({"task.keepers": 12}, "task.keepers should be less than or equal to 11, not 12"),
        ({"task.keepers": True}, "task.keepers should be a valid integer"),
        ({"budget.hours": float("nan")}, "budget.hours should be a finite number"),
        ({"task.perception": "sonar"}, "task.perception should be 'exact', 'vision', "),
        ({"pass.policy": "learned"}, "did you mean learn?"),
        ({"get_open.policy": "hold"}, "choose from learn, random, hand"),
        ({"search.elites": 32}, "must be less than search.population=32"),
        ({"pass.transfer": "soon"}, """transfer='soon' must be "never", "auto" or a duration"""),
        ({"pass.method": "td"}, "pass.method should be 'sarsa', 'q-learning', 'expected-sarsa', "),
        ({"pass.method": ["sarsa"]}, "'reinforce' or 'search', not ['sarsa']"),
        ({"world": "grid"}, "world='grid' is unknown; choose from keepaway, gymnasium"),
        ({"world": "heaven-hell", "gpomdp.feedback": [0.5, 0.5]}, "unstable trace filter"),
        ({"world": "grid-world", "task.expressiveness": 0}, "should be greater than 0"),
    ],
)
def test_invalid_setting_error_names_cause(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_training_settings("joint", overrides)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[task]\nkeepers = \n", "not valid TOML.*line 2"),
        ("seed = 1".encode("utf-16"), "save it as UTF-8"),
        (b"[tsak]\nfield = 30", "did you mean task.field"),
        (b"#" * 2**21, "too large"),
        (b"", "has no settings"),
        (b"# seed = 1\r\n[task]\r\n", "has no settings"),
    ],
    ids=["syntax", "encoding", "section", "size", "empty", "comments"],
)
def test_invalid_recipe_error_names_cause(content, message):
    Path("mine.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_training_settings("mine.toml", {})


def test_misspelled_recipe_error_suggests_name():
    with pytest.raises(InputError, match="did you mean get-open"):
        load_training_settings("getopen", {})


def test_manual_lists_every_setting_with_default():
    """An environment's section lists the keys that Keepaway lacks, or has another default for."""
    page = (ROOT / "docs/settings.md").read_text(encoding="utf-8")

    def load_defaults(world):
        values = flatten_keys(load_training_settings("joint", {"world": world}).model_dump())
        return {(k, str(v).lower().removesuffix(".0")) for k, v in values.items() if k != "world"}

    for world in ENVIRONMENTS:
        section = page.split(f"\n### `{world}`\n")[1].split("\n#")[0]
        rows = re.findall(r"^\| `([a-z_.]+)` \| `(.+?)` \|", section, re.MULTILINE)
        base_world = {"keepaway": None, "heaven-hell": "load-unload"}.get(world, "keepaway")
        documented = {(key, value.lower()) for key, value in rows if key != "world"}
        assert documented == load_defaults(world) - (
            load_defaults(base_world) if base_world else set()
        )
