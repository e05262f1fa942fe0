"""`connect` against rcssserver, in a network namespace because it listens on all interfaces."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import KEEPAWAY_COMMAND, ROOT, run_command

from keepaway.storage.episode_files import read_kwy

NAMESPACE_SHELL = ["unshare", "--map-root-user", "--net", "sh", "-ec"]

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["rcssserver", "unshare", "ip", "ss"]))
    or run_command(*NAMESPACE_SHELL, ":").returncode,
    reason="needs rcssserver on the PATH, and a network namespace",
)


@pytest.mark.parametrize(
    ("synch_mode", "policy", "episode_count"),
    [(1, "hand", 60), (0, "hold", 1)],
    ids=["synch", "real"],
)
def test_connect_matches_log_of_server_with_documented_options(synch_mode, policy, episode_count):
    manual = (ROOT / "docs" / "real-server.md").read_text()
    server_command = re.search(r"^rcssserver (?:.*\\\n)*.*", manual, re.MULTILINE)[0]
    server_command += f" server::synch_mode={synch_mode} server::keepaway_log_fixed=1"
    arguments = [
        *KEEPAWAY_COMMAND,
        "connect",
        "--with-takers",
        "--pass",
        policy,
        "--kwy",
        "client.kwy",
    ]
    arguments += ["--episodes", str(episode_count), "--json"]
    script = f"""ip link set lo up
        HOME=. timeout 300 {server_command} >server.log 2>&1 &
        trap "kill $!; wait" EXIT
        until ss -Huln | grep -q :6000; do kill -0 $!; sleep 0.1; done
        {shlex.join(arguments)}"""
    result = run_command(*NAMESPACE_SHELL, script)
    assert result.returncode == 0, result.stderr
    actual, expected = read_kwy(Path("client.kwy")), read_kwy(Path("rcssserver.kwy"))
    assert actual.cycles.tolist() == expected.cycles[1 : episode_count + 1].tolist()
    assert (actual.outcomes != expected.outcomes[1 : episode_count + 1]).sum() <= 2
    if policy == "hand":  # The benchmark's keepers hold for 12.1 s, and random Pass for 5.4 s.
        assert 8 < json.loads(result.stdout)["mean_s"] < 18
