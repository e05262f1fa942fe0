"""The commands as child processes, with a real Ray cluster."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from fault_injection import find_surviving_processes
from filelock import FileLock
from helpers import KEEPAWAY_COMMAND, ROOT, run_command

import keepaway
from keepaway import cli
from keepaway.envs.jit.cache import CACHE_ROOT
from keepaway.tracking.store import TrackingStore

SHORT_RUN = ["--set", "budget.hours=12", "--set", "test.episodes=50", "--seed", "5"]
SCORE_KEYS = {"mean_s", "ci95_s", "median_s", "episodes", "taken_fraction", "truncated_fraction"}
SCORE_KEYS |= {"cycles", "cycles_per_second", "opponent"}


def run_for_result(*arguments, command_prefix=(), **environment):
    process = run_command(*command_prefix, *KEEPAWAY_COMMAND, *arguments, "--json", **environment)
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    assert result.keys() >= SCORE_KEYS
    return result


@pytest.mark.usefixtures("shared_store")
def test_train_result_is_independent_of_worker_count():
    results = [run_for_result("train", *SHORT_RUN, "--workers", count) for count in (0, 1, 3)]
    assert len({Path(result["policy"]).read_bytes() for result in results}) == 1
    assert len({result["cycles"] for result in results}) == 1


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_default_run_uses_nothing_but_loopback():
    strace = ["strace", "--seccomp-bpf", "-f", "-o", "trace", "-e", "bind,connect,sendto,sendmsg"]
    run_for_result("train", *SHORT_RUN, command_prefix=strace)
    trace_text = Path("trace").read_text(errors="replace")
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(.+?)"', trace_text))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in trace_text


@pytest.mark.parametrize(
    ("signal_number", "options"),
    [(signal.SIGINT, "pass --workers 0"), (signal.SIGTERM, "joint --workers 1")],
    ids=["Ctrl-C in Sarsa", "SIGTERM on Ray"],
)
def test_interrupted_train_keeps_best_policy_and_leaves_no_process(signal_number, options):
    command = [
        *KEEPAWAY_COMMAND,
        "train",
        *options.split(),
        "--out",
        "run",
        "--set",
        "budget.hours=2000",
    ]
    Path("runs").mkdir()
    with (
        FileLock("runs/mlflow.db.lock") as store_lock,
        subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process,
    ):
        while not Path("run/policy.npz").exists():
            assert process.poll() is None
            time.sleep(0.1)
        time.sleep(0.3)  # So that the signal arrives during a kernel.
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal_number)
        stderr_text = b""
        while b"waiting for MLflow" not in stderr_text and process.poll() is None:
            stderr_text += process.stderr.readline()
        store_lock.release()
        assert b"Traceback" not in stderr_text + process.communicate(timeout=60)[1]
        assert b"waiting for MLflow" in stderr_text
    assert process.returncode == 128 + signal_number
    assert find_surviving_processes(children) == []
    assert keepaway.evaluate("run", episodes=5).episodes == 5
    client, experiment_id = TrackingStore.from_uri(None).connect()
    assert [run.info.status for run in client.search_runs([experiment_id])] == ["KILLED"]


def test_cluster_serves_other_drivers_until_owner_is_killed():
    token = secrets.token_hex(32)
    program = f"""
import secrets, sys
secrets.token_hex = lambda _: {token!r}
from keepaway.cluster.ray_cluster import open_ray_session
with open_ray_session(2, None):
    import ray
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""
    environment = os.environ | {"KEEPAWAY_CACHE_DIR": str(CACHE_ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", program], env=environment, **pipes) as owner:
        command = ["evaluate", "--address", owner.stdout.readline().strip()]
        for _ in range(2):  # The first leaves the cluster running, with its CPUs free.
            result = run_for_result(*command, RAY_AUTH_TOKEN=token)
        assert result["cycles"] == keepaway.evaluate(workers=0).cycles
        process = run_command(*KEEPAWAY_COMMAND, *command, RAY_AUTH_TOKEN="wrong")
        assert "requires its token" in process.stderr

        (head,) = owner.children()
        head_directory = Path(head.cwd())
        descendants = owner.children(recursive=True)
        owner.kill()
    assert find_surviving_processes(descendants) == []
    assert not head_directory.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --set task.feild=25", "did you mean task.field?"),
        ("train --set task.field", "KEY=VALUE"),
        ("train --address 127.0.0.1:1", "cannot reach a Ray cluster"),
        ("evaluate nothing.npz", "no policy file"),
        ("ui", "there are no runs"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(arguments, message):
    process = run_command(*KEEPAWAY_COMMAND, *arguments.split())
    (line,) = (line for line in process.stderr.splitlines() if line != "Starting MLflow…")
    assert message in line
    assert (process.returncode, process.stdout, list(Path().iterdir())) == (1, "", [])


def test_unwritable_cache_directory_prints_one_line():
    Path("file").touch()  # Not even root can create a directory under a file.
    process = run_command(*KEEPAWAY_COMMAND, "evaluate", KEEPAWAY_CACHE_DIR="file/cache")
    (line,) = process.stderr.splitlines()
    assert line.startswith(f"Error: cannot write to the cache directory {Path.cwd()}/file/cache")
    assert line.endswith("set KEEPAWAY_CACHE_DIR to a writable directory")


def test_memory_error_prints_one_line(monkeypatch):
    monkeypatch.setattr(keepaway, "evaluate", lambda *_, **__: np.zeros(2**55), raising=False)
    monkeypatch.setattr(sys, "argv", ["keepaway", "evaluate"])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match=r"out of memory \(Unable to .*lower search\.population"):
        cli.main()


LOOPING_POLICIES = """
import numba

@numba.njit
def wait_until_negative(value):
    while value >= 0:
        value = (value + 1) % 7
    return value

def loop_in_policy(situation):
    print("looping")
    while situation.player >= 0:
        pass
    return 0

def loop_in_helper(situation):
    print("looping")
    return wait_until_negative(situation.player)
"""


@pytest.mark.parametrize(
    ("signal_number", "function"),
    [(signal.SIGINT, "loop_in_policy"), (signal.SIGTERM, "loop_in_helper")],
)
def test_signal_stops_infinite_loop_in_user_function(signal_number, function):
    Path("looping.py").write_text(LOOPING_POLICIES)
    command = [*KEEPAWAY_COMMAND, "evaluate", "--pass", f"looping.py:{function}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONUNBUFFERED": "1"}, **pipes) as process:
        try:
            assert process.stdout.readline() == "looping\n"
            time.sleep(0.2)  # So that the signal arrives after the print.
            process.send_signal(signal_number)
            assert "Traceback" not in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + signal_number


@pytest.mark.usefixtures("shared_store")
def test_installed_wheel_ignores_user_packages_with_same_names(tmp_path):
    package_names = ["keepaway", "agents", "envs", "cluster"]
    for name in package_names:
        shutil.copytree(ROOT / name, tmp_path / "source" / name, symlinks=True)
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path / "source")
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", "site"]
    installer = run_command(sys.executable, "-m", "uv", "pip", "install", *options, "./source")
    assert installer.returncode == 0, installer.stderr
    directory_names = [path.name for path in Path("site").glob("*/") if "." not in path.name]
    assert sorted(directory_names) == ["bin", "keepaway"]
    for name in package_names[1:]:
        Path(name).mkdir()
        Path(name, "__init__.py").write_text("raise ImportError('the wrong package')")

    # Uncompiled, since a new copy of the source would take most of a minute to compile.
    environment = {"PYTHONPATH": str(tmp_path / "site"), "NUMBA_DISABLE_JIT": "1"}
    program = """
import keepaway
overrides = {"budget.hours": 0.02, "test.episodes": 2}
print(keepaway.__file__, keepaway.train("pass", overrides=overrides, workers=1).episodes)
"""
    process = run_command(sys.executable, "-c", program, **environment)
    assert process.stdout == f"{tmp_path}/site/keepaway/__init__.py 2\n", process.stderr
