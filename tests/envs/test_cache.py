import shutil
import sys

from helpers import ROOT, run_command

PROGRAM = """
from keepaway.envs.soccer.geometry import is_within_radius
from keepaway.envs.soccer.perception.belief import BeliefState, has_ball
belief = BeliefState.zeros()
belief.ball.position = 1.0
print(has_ball(belief, 0), sum(has_ball.stats.cache_hits.values()))
"""


def test_kernel_cache_is_invalidated_by_callee_in_another_file(tmp_path):
    shutil.copytree(ROOT / "keepaway", tmp_path / "keepaway")

    def run_program():
        """Return the result of `has_ball` and its cache hit count."""
        return run_command(sys.executable, "-c", PROGRAM, KEEPAWAY_CACHE_DIR="cache").stdout.split()

    assert run_program() == ["True", "0"]
    assert run_program() == ["True", "1"]
    callee_path = tmp_path / "keepaway/envs/soccer/geometry.py"
    callee_path.write_text(callee_path.read_text().replace("<= radius *", "> radius *"))
    assert run_program() == ["False", "0"]
