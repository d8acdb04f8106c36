import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import LAUNCH, TINY, alive, flags, run, summary_of

STUCK = """
import subprocess, threading
from distributed import stopping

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
