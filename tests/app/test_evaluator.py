import runpy
import sys

import numpy as np
import pytest
from helpers import EXAMPLES, run_command

import keepaway
from keepaway import InputError, toolkit


@toolkit.parameters([0.0], spread=3)
def pass_when_near(situation, limit):
    return int(toolkit.space(situation, toolkit.me(situation)) < limit[0])


def test_evaluator_fitness_depends_on_vector_and_is_noisy():
    with keepaway.Evaluator(pass_policy=pass_when_near, workers=0) as evaluate:
        assert (evaluate.size, evaluate.initial.tolist(), evaluate.spread.tolist()) == (1, [0], [3])
        first, second = (evaluate([[0], [5], [0]], episodes=300) for _ in range(2))
        hold_result = keepaway.evaluate(pass_policy="hold")
        assert first[0] == first[2] == pytest.approx(hold_result.mean_s, rel=0.1)
        assert first[1] > 1.3 * first[0]
        assert (first != second).all()
        assert evaluate.cycles == pytest.approx(3000 * (first + second).sum())
        assert evaluate.test([0]).cycles == hold_result.cycles
        assert evaluate(np.zeros((0, 1))).shape == (0,)
        for vectors in [5], [[1, 2]], [[np.nan]]:
            with pytest.raises(InputError, match=r"shape must be|not finite"):
                evaluate(vectors)
    with pytest.raises(InputError, match="closed"):
        evaluate([[0]])


def test_evaluator_builds_stance_network():
    with keepaway.Evaluator(inputs="stance", hidden=2, workers=0) as evaluate:
        assert evaluate.size == 2 * 11 + 2 + 2 * 2 + 2 + 2 + 2  # w1, b1, w2, b2, w3, the stance
        evaluate.save(evaluate.initial, "stance.npz")
        score = evaluate.test(evaluate.initial, episodes=10)
    assert keepaway.evaluate("stance.npz", episodes=10).cycles == score.cycles
    with pytest.raises(InputError, match="hidden=7 would have no effect"):
        keepaway.Evaluator("champion-3v2", hidden=7, workers=0)


def test_external_optimizer_example_learns_on_ray():
    optimize = runpy.run_path(str(EXAMPLES / "outside_optimiser.py"))["optimise"]
    score = optimize(generations=20, workers=2)
    assert score.ci95_s[0] > keepaway.evaluate().ci95_s[1]
    assert keepaway.evaluate("optimised.npz").cycles == score.cycles


def test_pettingzoo_example_runs():
    process = run_command(sys.executable, EXAMPLES / "pettingzoo_loop.py")
    assert (process.stderr, process.stdout.count(" after ")) == ("", 3)
