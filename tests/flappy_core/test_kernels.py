import json
import shutil
import sys

import pytest

from flappy_core.packages import PACKAGES
from tests.support import ROOT, environment, run

FLY = """
import json
import numpy as np
from flappy_games.flappy.engine import FlappyEngine, _step
from flappy_games.flappy.level import Level
from flappy_games.flappy.proof.check import check
from flappy_core.progress import finish
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy

level = Level(200, 400, 251)
engine = FlappyEngine(level, 1, np.random.SeedSequence(0))
distance = float(engine.observations[0, 2])
engine.step(np.zeros(1, np.int64))
policy = Policy.of_layers((Layer.of([[1, 1, 0, 0, -1, 0, 0, 0, 30.25]]), Layer.of([[0, 0], [1, 0]])))
verdict = finish(check(policy, level, 10**9)).verdict
print(json.dumps([distance - float(engine.observations[0, 2]), verdict, bool(_step.stats.cache_hits)]))
"""


@pytest.fixture
def source(tmp_path):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def python(code):
    return json.loads(run([sys.executable, "-c", code], env=environment(NUMBA_CACHE_DIR="")).stdout)


@pytest.mark.slow
def test_the_engine_and_the_proof_follow_an_edited_rule(source):
    assert python(FLY) == [4, "proved", False]
    assert python(FLY) == [4, "proved", True]
    rules = source / "flappy_games/flappy/rules.py"
    rules.write_text(rules.read_text().replace("= 34.0, 24.0, 52.0, 4.0", "= 34.0, 44.0, 52.0, 2.0"))
    assert python(FLY) == [2, "refuted", False]
    assert len(list(source.glob("flappy_games/__pycache__/kernels-*"))) == 1


def test_source_that_is_edited_under_a_running_process_is_never_cached_as_the_new(source):
    (constant := source / "flappy_core/constant.py").write_text("VALUE = 1\n")
    (source / "learner/reads.py").write_text(
        "from flappy_core.constant import VALUE\nfrom flappy_core.kernels import kernel\n"
        "@kernel\ndef read():\n    return VALUE\n"
    )
    read = "from learner.reads import read; print(read())"
    # Python itself misses an edit that keeps a file's size, within the second in which it was written.
    edit = f"import flappy_core.constant, time; time.sleep(0.1); open({str(constant)!r}, 'w').write('VALUE=22')"
    assert [python(f"{edit}; {read}"), python(read)] == [1, 22]
