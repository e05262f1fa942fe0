"""After any fault, a run ends with the policy and curves of a fault-free run."""

import pytest
from fault_injection import TrainingProcess, kill_actors, kill_driver, replace_node

BUDGET_HOURS = 80

pytestmark = pytest.mark.usefixtures("shared_store")


@pytest.fixture(scope="module")
def baseline_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "run"
    return TrainingProcess(directory, BUDGET_HOURS, "--workers", 0).wait_for_output()


def test_train_resumes_after_driver_kill_with_other_worker_counts(baseline_output, tmp_path):
    output = kill_driver(tmp_path / "run", BUDGET_HOURS, kill_count=2, worker_counts=[0, 1])
    assert output == baseline_output


def test_train_recovers_from_killed_actors(baseline_output, tmp_path):
    assert kill_actors(tmp_path / "run", BUDGET_HOURS, kill_count=2) == baseline_output


def test_train_recovers_from_replaced_node(baseline_output, tmp_path):
    assert replace_node(tmp_path / "run", BUDGET_HOURS) == baseline_output
