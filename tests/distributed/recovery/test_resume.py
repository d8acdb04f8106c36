import errno
import os
import shutil
import signal

import numpy as np
import pytest

import flappy_apex
from flappy_core.codec import unpack
from flappy_core.errors import FlappyError, InputError
from flappy_core.storage.checkpoints import newest_checkpoint
from flappy_core.storage.files import Format
from flappy_core.storage.run_folder import RunFolder
from tests.support import TINY, saved_state, saved_tensors, summary_of, wait_until


def resume(run, **changes):
    return flappy_apex.train(resume=run, quiet=True, **changes)


def stored_rows(run):
    checkpoint = newest_checkpoint(RunFolder(run).checkpoints, print)
    return sorted(row.tobytes() for part in checkpoint.parts for row in unpack(checkpoint.read_part(*part))["rows"])


@pytest.mark.parametrize("half", [3, 64, 301])
@pytest.mark.parametrize("changes", [{}, {"replay.prioritized": False, "shards": 3, "actor.n_step": 1}])
def test_two_halves_give_exactly_the_whole(tiny, monkeypatch, half, changes):
    monkeypatch.setattr("distributed.recovery.saving._PART_BYTES", 20_000)
    whole, halves = tiny(changes, max_updates=2 * half), resume(tiny(changes, max_updates=half), max_updates=2 * half)
    np.testing.assert_equal(saved_tensors(halves), saved_tensors(whole))
    assert stored_rows(halves) == stored_rows(whole)
    assert all(saved_state(halves)[part] == saved_state(whole)[part] for part in ("pipeline", "learner"))


@pytest.mark.slow
def test_the_halves_stay_exact_when_the_check_feeds_the_actors():
    settings = {"serial": True, "seed": 1, "pipe_gap": 70, "quiet": True, "evaluation": {"every": 500, "episodes": 10}}
    whole = flappy_apex.train(max_updates=3200, **settings)
    first = flappy_apex.train(max_updates=2600, **settings)
    assert saved_state(first)["pipeline"]["starts"]
    np.testing.assert_equal(saved_tensors(resume(first, max_updates=3200)), saved_tensors(whole))


def test_checkpoints_and_a_kill_change_nothing(tiny, launch, tmp_path):
    process = launch(
        TINY | {"max_updates": 10**6, "checkpoint.seconds": 0.1, "metrics_seconds": 0.01, "run_dir": "run"}
    )
    wait_until(lambda: list(tmp_path.glob("run/checkpoints/000003")) or len(summary_of("run").get("checkpoints", [])))
    with pytest.raises(InputError, match="another process is training"):
        resume("run")
    process.kill()
    process.wait()
    updates = saved_state("run")["pipeline"]["counts"]["updates"] + 100
    resumed = resume("run", max_updates=updates)
    np.testing.assert_equal(saved_tensors(resumed), saved_tensors(tiny(max_updates=updates)))

    rows = resumed.metrics()
    for name in ("updates", "steps", "wall_seconds", "training_seconds"):
        assert [row[name] for row in rows] == sorted(row[name] for row in rows)
    assert [row["policy_updates"] for row in rows if "score" in row][:-1] == list(range(0, updates, 16))
    assert len(list(tmp_path.glob("run/checkpoints/*"))) == 2


@pytest.mark.parametrize(
    "changes", [{"actors": 5}, {"shards": 3}, {"shards": 1, "device": "cpu"}, {"replay.capacity": 5000}]
)
def test_another_layout_keeps_the_replay_and_the_weights(tiny, changes):
    first = tiny(max_updates=101)
    rows, tensors = stored_rows(first), saved_tensors(first)
    (first.path / "ledger.msgpack").unlink()  # without these two it is not known to have finished, and is saved again
    (first.path / "summary.json").unlink()
    assert stored_rows(resume(first, **changes)) == rows
    assert summary_of(first)["checkpoints"] == ["000001", "000002"]
    np.testing.assert_equal(saved_tensors(first), tensors)
    assert resume(first, max_updates=200).summary["updates"] == 200


@pytest.mark.parametrize(
    "change",
    [
        {"network.layers": [8]},
        {"pipe_gap": 90},
        {"seed": 8},
        {"replay.alpha": 0.1},
        {"actor.survival_bonus": 1},
        {"actor.centring_bonus": 1},
    ],
)
def test_a_change_that_cannot_apply_is_refused_by_name(tiny, change):
    first = tiny()
    with pytest.raises(InputError, match=f"{next(iter(change))} cannot change"):
        resume(first, **change)
    assert summary_of(first)["outcome"] == "budget"


def test_a_finished_run_resumes_to_the_same_end(proved_run, tmp_path):
    again = resume(shutil.copytree(proved_run, tmp_path / "copy"))
    assert (again.outcome, again.summary["updates"]) == ("proved", proved_run.summary["updates"])
    assert again.policy.pack() == proved_run.policy.pack()


@pytest.mark.parametrize("name", ["state.msgpack", "replay-1-0.msgpack"])
def test_a_damaged_checkpoint_falls_back_and_says_so(tiny, capsys, name):
    run = resume(tiny(), max_updates=80)
    os.truncate(run.path / "checkpoints/000002" / name, 500)
    flappy_apex.train(resume=run, max_updates=120)
    assert "falling back to checkpoint 000001" in (said := capsys.readouterr().out) and "from update 40" in said
    np.testing.assert_equal(saved_tensors(run), saved_tensors(tiny(max_updates=120)))
    assert summary_of(run)["checkpoints"] == ["000001", "000003"]


@pytest.mark.parametrize("bit", range(8))
def test_a_flipped_bit_in_the_version_is_damage(tiny, bit):
    run = resume(tiny(), max_updates=80)
    data = bytearray((file := run.path / "checkpoints/000002/state.msgpack").read_bytes())
    data[data.index(b"version") + len(b"version")] ^= 1 << bit
    file.write_bytes(data)
    assert resume(run, max_updates=90).summary["checkpoints"] == ["000001", "000003"]


def test_a_newer_checkpoint_is_not_taken_for_a_damaged_one(tiny):
    run = resume(tiny(), max_updates=80)
    Format("checkpoint", 3).write(run.path / "checkpoints/000002/state.msgpack", b"")
    with pytest.raises(InputError, match="Upgrade"):
        resume(run)


def test_a_run_without_a_checkpoint_has_nothing_to_resume(tiny):
    shutil.rmtree((run := tiny()).path / "checkpoints")
    with pytest.raises(InputError, match="nothing to resume"):
        resume(run)


def test_a_full_disk_ends_the_run_and_leaves_earlier_checkpoints(tiny, monkeypatch):
    run, sync = tiny(), os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 30_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(FlappyError, match="is full"):
            resume(run, max_updates=400)
    assert summary_of(run)["outcome"] == "failed"
    assert [path.name for path in (run.path / "checkpoints").iterdir()] == ["000001"]
    assert resume(run, max_updates=50).outcome == "budget"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_exactly_where_it_stopped(tiny, launch, number):
    process = launch(TINY | {"max_updates": 10**6, "run_dir": "run"})
    wait_until(lambda: summary_of("run")["updates"])
    process.send_signal(number)
    assert process.wait() == 128 + number
    summary = summary_of("run")
    assert summary["outcome"] == "interrupted"
    assert saved_state("run")["pipeline"]["counts"]["updates"] == summary["updates"]
    updates = summary["updates"] + 50
    np.testing.assert_equal(saved_tensors(resume("run", max_updates=updates)), saved_tensors(tiny(max_updates=updates)))
