"""The real `ray up`, `ray submit` and `ray job submit`, on two nodes behind sshd in namespaces of their own."""

import json
import os
import re
import shutil
import site
import sys
import tempfile
import venv
from pathlib import Path

import pytest
import yaml

from flappy_core.policy.policy import load_policy
from tests.support import ROOT, run, summary_of

pytestmark = pytest.mark.cluster

HEAD, WORKER = "127.0.0.2", "127.0.0.3"

# Nodes that share a network need their address and ports spelled out, which real machines do not.
RAY_SHIM = """#!/bin/bash
[ "$1" = start ] && set -- "$@" --node-ip-address={address} --num-cpus=2 --object-store-memory=200000000 {ports}
exec {python} -m ray.scripts.scripts "$@"
"""
WORKER_PORTS = "--min-worker-port=21000 --max-worker-port=21999 --dashboard-agent-listen-port=52366"

SESSION = """
set -ex
cd checkout
ray up --yes --no-config-cache cluster.yaml
for _ in $(seq 60); do
  ray exec cluster.yaml 'ray status' | grep '/4.0 CPU' && break
  sleep 2
done

# This edit goes to the head only. Roles refuse to run any other code than the driver's, so it has to reach the worker.
echo '# edited' >> actors/actor.py
ray rsync-up cluster.yaml actors/actor.py '~/flappy-apex/actors/actor.py'
script --quiet --return --command 'ray submit cluster.yaml train.py' ../terminal
{bring_home}
mkdir ../released && ray rsync-down cluster.yaml '~/runs' ../released

ray job submit --address http://127.0.0.1:8265 --working-dir . -- \\
  python train.py --actors 2 --until budget --max-updates 100 > ../job-output
curl --silent --output /dev/null --write-out '%{{http_code}}' http://127.0.0.1:8265/api/jobs/ > ../without-token
ss --listening --tcp --numeric --no-header 'sport = 8265' > ../dashboard-socket
# The user's modules are on the head alone. Each worker gets them from the driver.
ray rsync-up cluster.yaml ../own/ '~/own/'
ray exec cluster.yaml 'cd ~/own && flappy train --env CartPole-v1 --wrapper short:Short --encoder encoder:Encoder \\
  --loss munchausen:munchausen --actors 4 --max-updates 100 --run-dir first && python again.py'
ray submit cluster.yaml train.py -- --actors 50 > ../too-many 2>&1 || true
"""


OWN = {
    "steps.py": "LIMIT = 5",
    "short.py": "import gymnasium, steps\ndef Short(env): return gymnasium.wrappers.TimeLimit(env, steps.LIMIT)",
    "again.py": """
import flappy_apex, gymnasium, steps
class Shorter(gymnasium.wrappers.TimeLimit):
    def __init__(self, env):
        super().__init__(env, steps.LIMIT - 1)
own = {"wrappers": [Shorter], "callback": lambda row: row["updates"]}
flappy_apex.train(init_from="first", actors=4, run_dir="second", **own)
""",
}


def make_home(home, address):
    """With an environment that borrows this one's packages, so that the file's own `pip install` needs no network."""
    venv.create(home / "flappy-venv")
    (next(home.glob("flappy-venv/lib/*/site-packages")) / "dependencies.pth").write_text(site.getsitepackages()[0])
    shim = home / "flappy-venv/bin/ray"
    ports = WORKER_PORTS if address == WORKER else ""
    shim.write_text(RAY_SHIM.format(address=address, ports=ports, python=home / "flappy-venv/bin/python"))
    shim.chmod(0o755)
    (home / ".bashrc").write_text("export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 RAY_USAGE_STATS_ENABLED=0\n")


@pytest.fixture
def folder():
    if os.geteuid() or not all(map(shutil.which, ("/usr/sbin/sshd", "ssh", "rsync", "ip", "unshare", "curl"))):
        pytest.skip("needs root, openssh-server, rsync, iproute2 and curl")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as path:  # /tmp is private to each node
        yield Path(path)


def test_ray_submit_trains_on_both_nodes(folder):
    ignored = shutil.ignore_patterns(".*", "runs", "__pycache__", "*.egg-info", "tests", "docs", "benchmarks")
    shutil.copytree(ROOT, folder / "checkout", ignore=ignored)
    shutil.copy(ROOT / ".gitignore", folder / "checkout")
    (folder / "checkout/runs/local").mkdir(parents=True)
    (bring_home,) = re.findall(r"^\$ (ray rsync-down .*)", (ROOT / "docs/clusters.md").read_text(), re.MULTILINE)
    assert bring_home in (ROOT / "cluster.yaml").read_text()
    for address in (HEAD, WORKER):
        make_home(folder / address, address)
    config = yaml.safe_load((ROOT / "deploy/ssh-cluster.yaml").read_text())
    config["provider"] |= {"head_ip": HEAD, "worker_ips": [WORKER]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "key")}
    (folder / "checkout/cluster.yaml").write_text(yaml.dump(config))
    (folder / "laptop").mkdir()
    shutil.copytree(ROOT / "examples", folder / "own")
    for name, text in OWN.items():
        (folder / "own" / name).write_text(text)

    namespaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    session = [ROOT / "tests/cluster/two_nodes.sh", folder, "bash", "-c", SESSION.format(bring_home=bring_home)]
    path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
    run(
        [*namespaces, *session],
        cwd=folder,
        env={"HOME": str(folder / "laptop"), "PATH": path, "USER": "root", "LANG": "C.UTF-8", "TERM": "xterm"},
    )

    (fetched,) = folder.glob("checkout/runs/*/summary.json")
    summary = json.loads(fetched.read_text())
    assert load_policy(fetched.parent).updates == summary["best_updates"]
    assert (folder / "released/runs" / fetched.parent.name / "policy.msgpack").exists()
    assert not (folder / HEAD / "flappy-apex/runs").exists()
    assert "Best score" in (terminal := (folder / "terminal").read_text()) and "Traceback" not in terminal
    assert not re.search(r"\.(cc|py):\d+", terminal.partition("Training flappy")[2])  # Ray's own log lines
    nodes = {name: worker["node"] for name, worker in summary["workers"].items()}
    assert summary["outcome"] == "proved" and summary["best_score"] == 1000
    assert sorted(node for name, node in nodes.items() if name.startswith("actor")) == [HEAD, HEAD, WORKER, WORKER]
    assert (nodes["learner"], nodes["replay-0"], nodes["replay-1"]) == (HEAD, HEAD, WORKER)
    assert "# edited" not in (folder / WORKER / "flappy-apex/actors/actor.py").read_text()
    job = Path(re.search(r"Training .* into (.*)", (folder / "job-output").read_text())[1])
    assert job.parent == folder / HEAD / "runs" and json.loads((job / "summary.json").read_text())["updates"] == 100
    for name, ending in (("first", ("budget", 5)), ("second", ("stopped", 4))):
        own = summary_of(folder / HEAD / "own" / name)
        assert (own["outcome"], own["best_score"], own["restarts"]) == (*ending, 0)
        assert WORKER in {worker["node"] for role, worker in own["workers"].items() if role.startswith("actor")}
    assert (folder / "without-token").read_text() == "401"
    assert (folder / "dashboard-socket").read_text().split()[3] == "127.0.0.1:8265"
    assert "50 actors need 50 CPUs, and the cluster has at most 4" in (folder / "too-many").read_text()
