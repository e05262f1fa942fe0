"""The compiled policies against their definitions in NumPy."""

import math

import numpy as np
import pytest
from helpers import (
    compute_angle_between,
    get_positions,
    make_context,
    make_game_at_positions,
    make_random_game,
)

from keepaway.agents.policies.network import (
    MAX_HIDDEN,
    GetOpenNetwork,
    count_weights,
    get_layer_shapes,
)
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.tiles import PassTable
from keepaway.agents.rollouts.external_state import compute_commands
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.decisions import PolicyWorkspace
from keepaway.envs.soccer.players.interception_order import get_fastest_keeper, get_pass_origin
from keepaway.envs.soccer.players.roles import Decision
from keepaway.envs.soccer.server.physics import step_physics

GRID_COORDINATES = np.linspace(-7, 7, 5)
TARGETS = [complex(x, y) for x in GRID_COORDINATES for y in GRID_COORDINATES]


def sort_by_distance(positions, origin):
    return sorted(positions, key=lambda position: abs(position - origin))


def generate_get_open_contexts(team_sizes, count=40):
    rng = np.random.default_rng(2)
    for _ in range(count):
        game = make_random_game(rng, *team_sizes)
        fastest = get_fastest_keeper(make_context(game, 0).belief)
        yield game, make_context(game, (fastest + 1) % team_sizes[0]), fastest


@pytest.mark.parametrize(
    ("team_sizes", "hidden_size"), [((3, 2), 5), ((5, 4), 1), ((11, 10), MAX_HIDDEN)]
)
def test_network_scores_match_definition(team_sizes, hidden_size):
    weights = (
        np.random.default_rng(3).normal(0, 0.7, count_weights(hidden_size, "rich")).astype("f4")
    )
    policy = PolicyProfile(get_open=GetOpenNetwork(hidden_size, weights, "rich")).compiled
    shapes = [*get_layer_shapes(hidden_size).values(), (hidden_size,)]
    layers = np.split(weights, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    w1, b1, w2, b2, w3, w_center = (
        layer.reshape(shape) for layer, shape in zip(layers, shapes, strict=True)
    )

    def softsign(z):
        return z / (1 + abs(z))

    for game, context, fastest in generate_get_open_contexts(team_sizes):
        keepers, takers = get_positions(game)
        position, origin = keepers[context.player], get_pass_origin(context.belief)
        others = [each for n, each in enumerate(keepers) if n not in (context.player, fastest)]
        other, *_ = sort_by_distance(others, position)
        t1, t2, *_ = sort_by_distance(takers, origin)
        expected = []
        for target in TARGETS:
            x = [abs(target - origin) / 10, abs(target - position) / 10]
            x += [
                min(compute_angle_between(origin, target, p) for p in team)
                for team in (takers, others)
            ]
            x += [
                abs(offset) / 10
                for offset in (target - t1, position - origin, other - origin, t1 - origin)
            ]
            x += [
                abs(other - t2) / 10,
                min(compute_angle_between(origin, other, t) for t in takers),
            ]
            first = w1 @ (np.array(x) - 1) + w_center * (6 * abs(target) / 20 - 2) + b1
            expected.append(w3 @ softsign(w2 @ softsign(first) + b2))
        action = policy.select_action(context)
        assert context.workspace.scores[:25] == pytest.approx(expected, abs=0.003 * hidden_size)
        assert action == np.argmax(context.workspace.scores[:25])


@pytest.mark.parametrize("team_sizes", [(3, 2), (11, 10)])
def test_hand_coded_get_open_selects_least_congested_open_target(team_sizes):
    for game, context, _ in generate_get_open_contexts(team_sizes, count=100):
        keepers, takers = get_positions(game)
        origin = get_pass_origin(context.belief)
        others = [p for n, p in enumerate(keepers + takers) if n != context.player]
        congestion = {
            index: sum(1 / abs(target - other) for other in others)
            for index, target in enumerate(TARGETS)
            if not any(
                abs(taker - origin) < abs(target - origin)
                and compute_angle_between(origin, target, taker) < math.atan(0.3)
                for taker in takers
            )
        }
        expected = min(congestion, key=congestion.get, default=12)
        assert PolicyProfile().compiled.select_action(context) == expected


def test_pass_table_is_greedy_in_the_deciding_keepers_table():
    rng = np.random.default_rng(4)
    table = PassTable.zeros(TaskConfig(keepers=4, takers=3), "classic", per_keeper=True)
    table.weights[:] = rng.normal(size=table.weights.shape)
    policy = PolicyProfile(table).compiled
    for index in range(60):
        context = make_context(make_random_game(rng, 4, 3), index % 4, Decision.PASS)
        action = policy.select_action(context)
        starts = (context.workspace.features[:19] * table.cells_per_unit).astype(int)
        keeper_weights = table.weights[index % 4]
        values = sum(
            keeper_weights[:, n, start : start + 32].sum(axis=1) for n, start in enumerate(starts)
        )
        assert action == np.argmax(values)


def test_random_policies_are_uniform():
    game = make_random_game(np.random.default_rng(5), 4, 3)
    policy = PolicyProfile("random", "random").compiled
    for decision, action_count in (Decision.PASS, 4), (Decision.GET_OPEN, 25):
        context = make_context(game, 0, decision)
        counts = np.bincount([policy.select_action(context) for _ in range(400 * action_count)])
        assert counts.tolist() == pytest.approx([400] * action_count, abs=70)


@pytest.mark.parametrize(("ball", "is_far"), [(-7 + 7j, True), (-2 + 7j, False)])
def test_stance_turns_a_far_keeper_without_moving_it(ball, is_far):
    """The network prefers targets far from the center and near the keeper: its own corner."""
    weights = np.zeros(count_weights(1, "stance"), np.float32)
    weights[[1, 11, 13, 14]] = -1, 1, 1, 0.1
    profile = PolicyProfile("hold", GetOpenNetwork(1, weights, "stance"))
    game = make_game_at_positions([ball - 0.7, 7 + 7j, 7 - 7j], [-60 - 60j, -60 - 61j], ball)
    angles = []
    for _ in range(12):
        compute_commands(game, profile.compiled, PolicyWorkspace.zeros())
        step_physics(game.world, game.physics_rng)
        keeper = game.world.players[1]
        angles.append(np.degrees(compute_angle_between(0, keeper.body, ball - keeper.position)))
    assert keeper.position == 7 + 7j
    assert np.mean(angles[2:]) == pytest.approx(65 if is_far else 0, abs=12)


def test_profile_rejects_policy_in_unsupported_slot():
    with pytest.raises(ValueError, match="slot='takers' cannot have a policy of kind='network'"):
        PolicyProfile(takers=GetOpenNetwork.zeros(5))


def test_network_with_weights_rejects_wrong_size():
    network = GetOpenNetwork.zeros(5, "stance")
    with pytest.raises(ValueError, match="cannot reshape"):
        network.with_weights(network.get_weights()[:-1])
