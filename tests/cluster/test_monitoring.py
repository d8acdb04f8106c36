import json
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from tests.support import ROOT, TINY, free_port, summary_of, wait_until

pytestmark = pytest.mark.cluster


def get(url, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=10) as response:
            return json.load(response)
    except OSError:
        return {}


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_the_dashboard_shows_the_roles_and_prometheus_answers_every_grafana_query(launch, tmp_path):
    launch(TINY | {"serial": False, "actors": 2, "max_updates": 10**9, "run_dir": "watched"})
    wait_until(lambda: summary_of("watched")["updates"])
    token = Path.home() / ".ray/auth_token"

    def listed(kind, field):
        url = f"{summary_of('watched')['dashboard']}/api/v0/{kind}?detail=1"
        reply = get(url, Authorization=f"Bearer {token.read_text().strip()}")
        return {item[field] for item in reply.get("data", {}).get("result", {}).get("result", [])}

    wait_until(lambda: {"actor-0 epsilon=0.4", "actor-1 epsilon=0.000655"} <= listed("actors", "repr_name"))
    assert listed("actors", "name") == {"actor-0", "actor-1", "replay-0", "replay-1", "learner", "evaluator"}
    wait_until(lambda: sum("updates" in name for name in listed("tasks", "name")) > 1)

    shutil.copy(ROOT / "deploy/prometheus.yml", tmp_path)
    shutil.copy(token, tmp_path)
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", f"--web.listen-address={address}", "--storage.tsdb.path=data"]
    dashboard = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
    queries = [
        target["expr"].replace("$run", "watched") for panel in dashboard["panels"] for target in panel["targets"]
    ]
    queries.append(dashboard["templating"]["list"][1]["query"].removeprefix("label_values(").partition(",")[0])

    def series(query):
        return get(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}").get("data", {}).get("result")

    with subprocess.Popen(["prometheus", *options], stderr=subprocess.DEVNULL) as prometheus:
        try:
            wait_until(lambda: all(map(series, queries)))
            assert len(queries) == 10 and len(series("ray_flappy_shard_fill")) == 2
            assert float(series("ray_flappy_updates_per_second")[0]["value"][1]) > 0
        finally:
            prometheus.terminate()
