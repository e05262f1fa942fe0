"""Trajectories, GIFs, and the HTML page in a browser."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    BROWSER_OFFLINE_FLAGS,
    BROWSER_PATH,
    KEEPAWAY_COMMAND,
    REFERENCE,
    evaluate_episodes,
    run_command,
)
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from recordings import load_reference_profile

import keepaway
from keepaway import InputError
from keepaway.envs.soccer.config import TaskConfig
from keepaway.storage.policy_file import encode_policy


@pytest.fixture
def probe_file():
    Path("probe.npz").write_bytes(
        encode_policy(load_reference_profile(REFERENCE, "probe-b"), TaskConfig())
    )
    return "probe.npz"


def test_replay_matches_evaluated_episode():
    options = {"episodes": 31, "seed": 2, "get_open": "random"}
    expected = evaluate_episodes(**options)
    for episode_index in 0, 30:
        trajectory = keepaway.trajectory(episode=episode_index, **options)
        assert (len(trajectory.role), trajectory.outcome) == expected[episode_index]
    replays = [
        keepaway.replay(episode=rank, **options) for rank in ("shortest", "median", "longest")
    ]
    assert [replay.cycles for replay in replays] == [cycles for cycles, _ in sorted(expected)[::15]]
    for replay in replays:
        assert (replay.cycles, replay.outcome) == expected[replay.episode]


def test_trajectory_is_consistent_with_physics_and_policies(probe_file):
    trajectory = keepaway.trajectory(probe_file, episode="longest", episodes=5)
    displacements = np.diff(trajectory.ball_position, axis=0)
    is_decayed = np.isclose(trajectory.ball_velocity[1:], 0.94 * displacements).all(axis=1)
    assert is_decayed.mean() > 0.9  # Collisions cause the exceptions.
    has_scores = ~np.isnan(trajectory.scores).all(axis=2)
    assert (
        np.nanargmax(trajectory.scores[has_scores], axis=1) == trajectory.action[:, :3][has_scores]
    ).all()
    assert has_scores[trajectory.role[:, :3] == trajectory.role_names.index("get open")].all()

    tail = keepaway.trajectory(probe_file, episode=trajectory.episode, last=2)
    assert (tail.first_cycle, tail.cycles) == (trajectory.cycles - 20, trajectory.cycles)
    assert (tail.position == trajectory.position[-21:]).all()


def test_trajectory_names_one_receiver_for_each_pass():
    rank_swap_count = 0
    for episode in range(12):
        trajectory = keepaway.trajectory(episode=episode, progress=False)
        is_passing = trajectory.role[:, :3] == trajectory.role_names.index("pass")
        for row, keeper in np.argwhere(is_passing[:-1] & is_passing[1:]):
            action = trajectory.action[row, keeper]
            first, second = trajectory.receivers[row : row + 2, keeper, action]
            assert first == second
            positions = trajectory.position[row : row + 2, :3]
            distances = np.linalg.norm(positions - positions[:, keeper, None], axis=2)
            receivers_by_rank = distances.argsort(axis=1)[:, action]
            rank_swap_count += receivers_by_rank[0] != receivers_by_rank[1]
            if not is_passing[row + 2 : row + 3, keeper].any():  # The last kick.
                assert second == receivers_by_rank[1]
    assert rank_swap_count > 0


def test_gif_has_one_frame_per_state_with_ball_at_its_position():
    result = json.loads(
        run_command(*KEEPAWAY_COMMAND, "replay", "--episode", 3, "--out", "a.gif", "--json").stdout
    )
    ball = keepaway.trajectory(episode=3).ball_position
    with Image.open("a.gif") as gif:
        assert gif.n_frames == len(ball) == result["cycles"] + 1
        for frame in 0, 20, result["cycles"]:
            gif.seek(frame)
            assert min(gif.convert("RGB").getpixel(tuple(200 + ball[frame] * 400 / 24))) > 220


def test_replay_rejects_invalid_arguments_without_writing():
    for options, message in [
        ({"episode": "best"}, "shortest, median, longest"),
        ({"episode": -1}, "from 0"),
        ({"out": "a.mp4"}, r"\.html or \.gif"),
        ({"beliefs": "K3"}, "one of K0, K1, K2, T0, T1"),
        ({"last": 0}, "at least 0.1"),
    ]:
        with pytest.raises(InputError, match=message):
            keepaway.replay(**options)
    assert list(Path().iterdir()) == []


def test_replay_default_path_is_never_reused():
    assert keepaway.replay(episode=1).file != keepaway.replay(episode=1).file


@pytest.mark.skipif(BROWSER_PATH is None, reason="needs Chromium")
def test_html_page_displays_trajectory_and_responds_to_controls(probe_file):
    def always_intercept(situation):
        return 0

    always_intercept.__name__ = "</script><b>$x"
    path = keepaway.replay(probe_file, episode=0, taker_policy=always_intercept).file
    trajectory = keepaway.trajectory(probe_file)
    roles = np.array(trajectory.role_names)[trajectory.role]
    cycle = np.flatnonzero((roles[:, :3] == "pass").any(axis=1))[0]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=BROWSER_PATH, args=BROWSER_OFFLINE_FLAGS
        ).new_page()
        browser_errors = []
        page.on("pageerror", lambda error: browser_errors.append(error))
        page.goto(Path(path).as_uri())
        page.on("request", lambda request: browser_errors.append(request.url))
        expect(page.locator("#policy-names")).to_contain_text("Takers: </script><b>$x")
        expect(page.locator("#ending")).to_contain_text(f"after {trajectory.cycles / 10} s")

        page.get_by_label("Cycle").fill(str(cycle))
        page.get_by_label("Step back").click()
        page.keyboard.press("ArrowRight")
        expect(page.locator("#clock")).to_have_text(f"{cycle / 10} / {trajectory.cycles / 10} s")
        ball = [float(page.locator("#ball").get_attribute(name)) for name in ("cx", "cy")]
        assert ball == pytest.approx(trajectory.ball_position[cycle], abs=1e-4)
        expect(page.locator("#players li")).to_contain_text(roles[cycle].tolist())
        holder, open_keeper = (roles[cycle].tolist().index(role) for role in ("pass", "get open"))
        values = page.locator("#pass li span:last-child").all_text_contents()
        assert list(map(float, values)) == pytest.approx(
            trajectory.scores[cycle, holder, :3], rel=1e-3
        )
        cells = page.locator(".grid").nth(open_keeper).locator("i").all()
        displayed_scores = [float(cell.get_attribute("title").split()[-1]) for cell in cells]
        assert displayed_scores == pytest.approx(trajectory.scores[cycle, open_keeper], rel=1e-3)

        page.get_by_role("button", name="Play").click()
        expect(page.get_by_label("Cycle")).not_to_have_value(str(cycle))
        page.get_by_role("button", name="Pause").click()
        paused_cycle = page.get_by_label("Cycle").input_value()
        page.wait_for_timeout(300)
        expect(page.get_by_label("Cycle")).to_have_value(paused_cycle)
        page.get_by_label("Speed").select_option("16")
        page.get_by_role("button", name="Watch it").click()
        expect(page.locator(".banner")).to_contain_text("after")
        expect(page.locator("#beliefs")).to_be_hidden()

        options = {"episode": 0, "overrides": {"task.perception": "vision"}}
        page.goto(Path(keepaway.replay(**options).file).as_uri())
        expect(page.locator("#title")).to_contain_text("vision perception")
        page.get_by_label("Cycle").fill("12")
        expect(page.locator(".belief")).to_have_count(0)
        page.get_by_label("Whose beliefs to show").select_option(label="T1")
        ball = [float(page.locator("#believed-ball").get_attribute(name)) for name in ("cx", "cy")]
        assert ball == pytest.approx(keepaway.trajectory(**options).believed_ball[12, 4], abs=1e-4)
        page.goto(Path(keepaway.replay(beliefs="k2", **options).file).as_uri())
        expect(page.locator(".belief path")).to_have_count(5)
        assert [error for error in browser_errors if not str(error).endswith(".html")] == []
