import csv
import sys

import pytest

from tests.support import ROOT, run

ENDINGS = {"callback": "stopped", "encoder": "solved", "fine_tune": "proved", "munchausen": "solved"}


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_reaches_its_end(path, tmp_path):
    done = run([sys.executable, path])
    assert (done.stdout.splitlines()[-1].split()[0], done.stderr) == (ENDINGS[path.stem], "")
    if path.stem == "callback":
        scores = [float(row["score"]) for row in csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())]
        assert len(scores) > 4 and max(scores[:-4]) > 100
