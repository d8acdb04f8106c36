"""What a large replay's checkpoints cost."""

import shutil

import numpy as np

import flappy_apex
from distributed.recovery import saving
from flappy_core.storage.checkpoints import CheckpointWriter, numbered
from tests.support import saved_tensors


def test_a_checkpoint_writes_only_what_is_new_and_still_resumes_exactly(tiny, monkeypatch):
    whole, written, add_part = tiny(max_updates=480), [], CheckpointWriter.add_part
    monkeypatch.setattr(saving, "_PART_BYTES", 4000)
    monkeypatch.setattr(saving.Saver, "due", property(lambda self: not self.busy and rounds and rounds.pop()))
    monkeypatch.setattr(CheckpointWriter, "add_part", lambda *a: (written.append(len(a[-1])), add_part(*a)))
    rounds, learned = [], flappy_apex.runs.training.Coordinator._learned

    def each_round(self, report):
        self._saver._thread.submit(int).result()
        rounds[:] = [True]
        learned(self, report)

    monkeypatch.setattr(flappy_apex.runs.training.Coordinator, "_learned", each_round)
    part = tiny(max_updates=400)
    _, newer = kept = numbered(part.path / "checkpoints")
    replay = sum(path.stat().st_size for path in newer.glob("replay*"))
    assert int(newer.name) > 8 and sum(written) < 0.5 * int(newer.name) * replay
    assert not set.intersection(*({path.stat().st_ino for path in folder.iterdir()} for folder in kept))
    flappy_apex.train(resume=part, max_updates=480, quiet=True)
    np.testing.assert_equal(saved_tensors(part), saved_tensors(whole))


def test_a_replay_that_would_fill_the_disk_is_left_out_and_the_run_says_so(tiny, monkeypatch, capsys):
    run, usage = tiny(), shutil.disk_usage(".")._replace(free=5 * 10**8)
    monkeypatch.setattr(saving, "_LARGE_BYTES", 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    flappy_apex.train(resume=run, max_updates=48)
    assert "The disk has 0.5 GB left" in capsys.readouterr().out
    assert [path.name for path in numbered(run.path / "checkpoints")[-1].iterdir()] == ["state.msgpack"]
    assert flappy_apex.train(resume=run, max_updates=56, quiet=True).summary["updates"] == 56
