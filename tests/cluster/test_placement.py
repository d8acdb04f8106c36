"""Runs that join a cluster of several Ray nodes on this machine."""

import pytest
import ray
from ray.cluster_utils import Cluster

from distributed.runtimes.on_ray.hosts import Learner
from flappy_core.errors import FlappyError
from tests.support import LAUNCH, TINY, flags, run, summary_of, wait_until

pytestmark = pytest.mark.cluster

SPOT = {"ray.io/market-type": "spot"}


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_health_check_period_ms", "500")
    monkeypatch.setenv("RAY_worker_niceness", "0")
    nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def on(cluster, **changes):
    return TINY | {"serial": False, "address": cluster.address, "evaluation.every": 500} | changes


def nodes_of(run_dir):
    return {name: worker["node_id"] for name, worker in summary_of(run_dir)["workers"].items()}


def test_a_worker_node_is_lost_and_another_joins(cluster, launch):
    first = cluster.add_node(num_cpus=2, labels=SPOT)
    process = launch(on(cluster, run_dir="run", actors=3, max_updates=8000, **{"flow.round": 1}))
    wait_until(lambda: summary_of("run")["updates"] and len(nodes_of("run")) == 7)
    on_spot = {name for name, node in nodes_of("run").items() if node == first.node_id}
    assert len(on_spot) == 2 and all(name.startswith("actor") for name in on_spot)

    cluster.remove_node(first, allow_graceful=False)
    wait_until(lambda: summary_of("run")["restarts"] >= 2)
    updates = summary_of("run")["updates"]
    wait_until(lambda: summary_of("run")["updates"] > updates + 100)  # with the one actor that is left
    second = cluster.add_node(num_cpus=2, labels=SPOT)
    wait_until(lambda: {nodes_of("run")[name] for name in on_spot} == {second.node_id})
    process.communicate()
    assert (process.returncode, summary_of("run")["outcome"]) == (0, "budget")
    assert summary_of("run")["updates"] == 8000
    assert set(summary_of("run")["restarts_by_role"]) == on_spot


def test_the_learner_alone_gets_the_gpu_and_two_runs_share_the_cluster(cluster, launch):
    gpu = cluster.add_node(num_cpus=0, num_gpus=1)
    cluster.add_node(num_cpus=1, labels=SPOT)
    first = launch(on(cluster, run_dir="first", actors=1, max_updates=10**9))
    wait_until(lambda: summary_of("first")["updates"] and len(nodes_of("first")) == 5)
    assert [name for name, node in nodes_of("first").items() if node == gpu.node_id] == ["learner"]
    assert [name for name, worker in summary_of("first")["workers"].items() if worker["gpus"]] == ["learner"]

    second = run([*LAUNCH, *flags(on(cluster, run_dir="second", actors=None))])
    assert "Every GPU is in use" in second.stdout
    assert [name for name in nodes_of("second") if name.startswith("actor")] == ["actor-0"]
    assert summary_of("second")["updates"] == 40
    assert (first.poll(), summary_of("first")["restarts"]) == (None, 0)


def test_requests_that_can_never_be_met_fail_with_what_there_is(cluster):
    for changes, complaint in [
        ({"actors": 2}, "2 actors need 2 CPUs, and the cluster has at most 1"),
        ({"actors": 1, "device": "cuda"}, "needs 1 GPU, and Ray has 0"),
        ({"actors": 1, "replay.capacity": 10**11}, "needs 8,500.0 GB on node"),
        ({"address": "127.0.0.1:1"}, "no Ray cluster answers at 127.0.0.1:1"),
    ]:
        (line,) = run([*LAUNCH, *flags(on(cluster, **changes))], status=2).stderr.splitlines()
        assert complaint in line


def test_a_run_joins_no_cluster_unless_told_to(cluster):
    run([*LAUNCH, *flags(on(cluster, address=None, run_dir="run", actors=2))])
    assert cluster.head_node.node_id not in nodes_of("run").values()


def test_a_role_refuses_to_run_other_code(cluster):
    ray.init(address=cluster.address)
    host = ray.remote(Learner).remote("learner")
    with pytest.raises(FlappyError, match="would run other code"):
        ray.get(host.start.remote(b"", "0123456789ab", None))
