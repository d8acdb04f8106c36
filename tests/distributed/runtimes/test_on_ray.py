"""Through real Ray. Each test starts a private instance, which takes most of its time."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest
import torch

import flappy_apex
from flappy_core.storage.run_folder import RunFolder
from tests.support import (
    LAUNCH,
    TINY,
    alive,
    environment,
    flags,
    run,
    saved_state,
    starts_ray,
    summary_of,
    wait_until,
    without_phases,
)

pytestmark = starts_ray

SMALL = TINY | {"serial": False, "actors": 2, "run_dir": "run", "evaluation.every": 200}
ENDLESS = SMALL | {"max_updates": 10**9}


def test_the_default_command_proves_a_policy(tmp_path):
    done = run([*LAUNCH, "--actors", 8, "--seed", 11, "--run-dir", "run"])
    summary = summary_of("run")
    assert (summary["outcome"], summary["restarts"], done.stderr) == ("proved", 0, "")
    assert re.fullmatch(
        r"Training .*\nDashboard: http://127\.0\.0\.1:.*\n( +[\d.]+ s \|.*\n)+Proved (.*\n)+",
        "".join(re.split(r"Learning on .*\n", without_phases(done.stdout), maxsplit=1)),
    )
    assert done.stdout.count("\nLearning on the ") == 1  # before or after the first line of progress
    assert {"actor-0", "replay-0", "replay-1", "learner", "evaluator"} <= set(summary["workers"])
    assert len({worker["pid"] for worker in summary["workers"].values()}) == len(summary["workers"])
    assert summary["transitions_trained"] <= 4 * summary["transitions_inserted"]
    assert sum("score" in row for row in RunFolder("run").read_metrics()) >= 6
    assert flappy_apex.evaluate("run", seed=123).mean == summary["best_score"] == 1000


def test_a_local_run_stays_on_loopback_and_out_of_the_home_folder(tmp_path):
    isolate = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if not all(map(shutil.which, ("strace", "ip", "unshare"))) or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("needs strace, ip and permission to make a network namespace")
    (home := tmp_path / "home").mkdir()
    trace = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,bind",
        "-e",
        "signal=none",
        "-s0",
        "-o",
        "calls",
    ]
    # strace itself can fail as the run ends, when a process that it saw stop is killed. So its status is ignored.
    traced = ["sh", "-c", 'exec "$@" 2>errors', "-", *LAUNCH, *flags(SMALL)]
    command = [*isolate, "sh", "-c", 'ip link set lo up && "$@" || true', "-", *trace, *traced]
    run(command, env={k: v for k, v in environment(HOME=home).items() if not k.startswith("RAY_")})
    assert (summary_of("run")["outcome"], (tmp_path / "errors").read_text()) == ("budget", "")
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if "AF_INET" in line]
    assert sum("bind(" in line for line in calls) > 5 and sum("connect(" in line for line in calls) > 5
    elsewhere = [line for line in calls if not re.search(r'"(127\.0\.0\.1|::1|::ffff:127\.0\.0\.1)"', line)]
    assert elsewhere == []
    assert [str(path.relative_to(home)) for path in home.rglob("*") if path.is_file()] == [".ray/auth_token"]


@pytest.mark.slow
def test_every_role_comes_back_then_a_signal_to_the_group_saves_and_the_run_resumes(launch):
    process = launch(ENDLESS | {"supervision.timeout": 4})
    wait_until(lambda: summary_of("run")["updates"] and len(summary_of("run")["workers"]) == 6)
    assert (
        run(["curl", "-s", "-o/dev/null", "-w%{http_code}", summary_of("run")["dashboard"] + "/api/jobs/"]).stdout
        == "401"
    )
    victims = {"actor-0": signal.SIGKILL, "replay-1": signal.SIGKILL, "learner": signal.SIGKILL}
    victims |= {"evaluator": signal.SIGKILL, "actor-1": signal.SIGSTOP}
    before = summary_of("run")["workers"]
    for name, number in victims.items():
        os.kill(before[name]["pid"], number)
    wait_until(lambda: all(summary_of("run")["workers"][name] != before[name] for name in victims))
    updates = summary_of("run")["updates"]
    wait_until(lambda: summary_of("run")["updates"] > updates + 100)

    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGTERM)
    output, errors = process.communicate()
    summary, counts = summary_of("run"), saved_state("run")["pipeline"]["counts"]
    assert (process.returncode, errors, summary["outcome"]) == (128 + signal.SIGTERM, "", "interrupted")
    assert set(summary["restarts_by_role"]) >= set(victims) and "restarting actor-1: no answer" in output
    assert counts["updates"] == summary["updates"]
    assert alive(family) == []

    run([*LAUNCH, "--resume", "run", "--actors", 1, "--shards", 3, "--max-updates", counts["updates"] + 8])
    resumed = summary_of("run")
    assert (resumed["outcome"], resumed["restarts"]) == ("budget", summary["restarts"])
    assert resumed["replay_size"] >= summary["replay_size"] - 2 > 1000


@pytest.mark.parametrize("children", [0, 2, 12])
def test_ctrl_c_during_start_up_leaves_nothing_behind(launch, children):
    process, family = launch(ENDLESS), set()
    wait_until(lambda: summary_of("run")["outcome"])

    def started():
        with contextlib.suppress(psutil.Error):
            family.update(psutil.Process(process.pid).children(recursive=True))
        return len(family) >= children

    wait_until(started)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert (process.returncode, errors, summary_of("run")["outcome"]) == (130, "", "interrupted")
    assert alive(family) == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_an_error():
    (line,) = run([*LAUNCH, *flags(SMALL), "--device", "cuda"], status=2).stderr.splitlines()
    assert "GPU" in line
