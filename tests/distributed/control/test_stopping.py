import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from flappy_core.codec import unpack
from tests.support import LAUNCH, TINY, alive, flags, run, saved_state, summary_of, wait_until

STUCK = """
import subprocess, threading
from distributed.control import stopping

def command(stop):
    stopping._GRACE_SECONDS, stop.can_save = {grace}, True
    print(subprocess.Popen(["sleep", "999"]).pid, flush=True)
    while stop.signal is None:
        threading.Event().wait(0.01)
    print("saving for ever", flush=True)
    threading.Event().wait()

stopping.run_as_process(command)
"""


@pytest.mark.parametrize(("grace", "again"), [(9999, True), (0.5, False)])
def test_a_second_ctrl_c_or_the_grace_period_ends_a_stuck_save(grace, again):
    with subprocess.Popen([sys.executable, "-c", STUCK.format(grace=grace)], stdout=subprocess.PIPE) as process:
        child = psutil.Process(int(process.stdout.readline()))
        process.send_signal(signal.SIGINT)
        process.stdout.readline()
        if again:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, alive([child])) == (130, [])


@pytest.mark.skipif(os.geteuid() or not shutil.which("unshare"), reason="needs root to mount a small disk")
def test_a_disk_that_the_metrics_fill_still_gets_its_summary(tmp_path):
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=256k tmpfs disk && "$@"; status=$?; cp -r disk/run .; exit $status'
    values = TINY | {"max_updates": 10**9, "metrics_seconds": 0.01, "run_dir": "disk/run"}
    (line,) = run(
        ["unshare", "--mount", "sh", "-c", script, "-", *LAUNCH, *flags(values)], status=1
    ).stderr.splitlines()
    assert "is full" in line and summary_of("run")["outcome"] == "failed"


SLOW = """
import inspect, os, threading, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Stalls(CartPoleEnv):
    def step(self, action):
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name not in ("_fill", "_evaluate"):
            frame = frame.f_back
        if frame and {when}:
            open("stalled", "w").close()
            threading.Event().wait()
        return super().step(action)

gymnasium.register("Stalls-v0", Stalls, max_episode_steps=50)
"""
PHASES = {
    "playing": "getattr(frame.f_locals.get('policy'), 'updates', 0) >= 24 and frame.f_code.co_name == '_fill'",
    "the final score": "getattr(frame.f_locals.get('request'), 'purpose', '') == 'report'",
}
FROM_PYTHON = "import flappy_apex\ntry: flappy_apex.train(**{})\nexcept KeyboardInterrupt: raise SystemExit(130)"


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("from_python", [False, True])
@pytest.mark.slow
def test_a_signal_saves_the_learner_and_ends_a_run_whose_environment_hangs(tmp_path, phase, from_python):
    (tmp_path / "stalls.py").write_text(SLOW.format(when=PHASES[phase]))
    values = TINY | {"env": "stalls:Stalls-v0", "run_dir": "run", "max_updates": 48}
    command = [sys.executable, "-c", FROM_PYTHON.format(values)] if from_python else [*LAUNCH, *flags(values)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            wait_until((tmp_path / "stalled").exists)
            process.send_signal(number := signal.SIGINT if from_python else signal.SIGTERM)
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 128 + number and "Traceback" not in output
    assert "saved without them" in output and output.count("Interrupted after") == 1
    updates = summary_of("run")["updates"]
    assert unpack(saved_state("run")["learner"])["updates"] == updates >= 24
    (tmp_path / "stalls.py").write_text(SLOW.format(when=False))
    run([*LAUNCH, "--resume", "run", "--env", values["env"]])
    assert summary_of("run")["final_evaluation"] and summary_of("run")["updates"] == 48
