"""The Pass decision as an `Environment`: the agents are the keepers, and the reward is cycles."""

from typing import NamedTuple

from keepaway.envs.interface import Outcome, TimeStep
from keepaway.envs.jit.callbacks import NO_CALLBACK, invoke_callback
from keepaway.envs.jit.decorators import inline_kernel, ir_inline_kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer import decisions
from keepaway.envs.soccer.decisions import DecisionContext, FeatureSource, Policy, PolicyWorkspace
from keepaway.envs.soccer.game import reset_game, step_cycle
from keepaway.envs.soccer.perception.belief import NO_PLAYER, copy_true_state
from keepaway.envs.soccer.players.interception_order import get_fastest_keeper
from keepaway.envs.soccer.players.roles import Decision, apply_action
from keepaway.envs.soccer.state import GameState, get_belief

_PASS_MASK = 1 << Decision.PASS


class Transition(NamedTuple):
    """From one Pass decision to the next, or to the end: the argument of a shaped reward."""

    before: DecisionContext
    action: int
    after: DecisionContext
    cycles: int
    lost: bool


class PassEnvironment(NamedTuple):
    game: GameState
    fixed_policies: Policy  # takes every decision but Pass
    workspace: PolicyWorkspace
    feature_source: FeatureSource
    reward_address: int  # of a user's reward function, or `NO_CALLBACK`

    def reset(
        self, rng_key: int, episode_index: int, max_episode_steps: int, features: Float32Array
    ) -> TimeStep:
        reset_game(self.game, rng_key, episode_index, max_episode_steps)
        step = _advance_to_pass_decision(self, features)
        return step if self.reward_address == NO_CALLBACK else _replace_reward(step, 0.0)

    def step(self, action: int, features: Float32Array) -> TimeStep:
        game, workspace = self.game, self.workspace
        keeper = _find_holder(game)
        is_shaped = self.reward_address != NO_CALLBACK and keeper != NO_PLAYER
        if is_shaped:
            belief = get_belief(game, keeper)
            copy_true_state(workspace.previous_belief, belief, belief.ball.velocity)
            workspace.previous_belief.phase = belief.phase
        if keeper != NO_PLAYER:  # an episode can end before its first decision
            apply_action(game.control_states[keeper], action)
        step = _advance_to_pass_decision(self, features)
        if not is_shaped:
            return step
        decision = Decision.PASS.value  # a callback is compiled for an integer
        previous_belief = workspace.previous_belief
        before = DecisionContext(previous_belief, keeper, decision, game.policy_rng, workspace)
        after = decisions.make_decision_context(game, step.agent, workspace)
        transition = Transition(before, action, after, step.duration, step.terminated)
        return _replace_reward(step, invoke_callback(self.reward_address, transition, features))


@inline_kernel
def _find_holder(game: GameState) -> int:
    """Return the first keeper with a pending Pass decision, or `NO_PLAYER` after the episode."""
    if game.referee.outcome == Outcome.PLAYING:
        for keeper in range(game.world.keeper_count):
            if game.control_states[keeper].decision == Decision.PASS:
                return keeper
    return NO_PLAYER


@ir_inline_kernel
def _advance_to_pass_decision(environment: PassEnvironment, features: Float32Array) -> TimeStep:
    game, policies, workspace = environment.game, environment.fixed_policies, environment.workspace
    start_cycle = game.referee.cycle
    keeper = NO_PLAYER
    while game.referee.outcome == Outcome.PLAYING:
        keeper = decisions.resolve_decisions(game, policies, workspace, _PASS_MASK)
        if keeper != NO_PLAYER:
            break
        step_cycle(game)
    cycle_count = game.referee.cycle - start_cycle
    truncated = game.referee.outcome == Outcome.TRUNCATED
    terminated = keeper == NO_PLAYER and not truncated
    if keeper == NO_PLAYER:  # the final features are those of the fastest keeper
        keeper = get_fastest_keeper(get_belief(game, 0))
    context = decisions.make_decision_context(game, keeper, workspace)
    decisions.write_features(context, environment.feature_source, features)
    return TimeStep(keeper, float(cycle_count), cycle_count, terminated, truncated)


@ir_inline_kernel
def _replace_reward(step: TimeStep, reward: float) -> TimeStep:
    return TimeStep(step.agent, reward, step.duration, step.terminated, step.truncated)
