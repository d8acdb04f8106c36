import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

import flappy_apex
from distributed.recovery.mirroring import Mirror
from flappy_core.errors import FlappyError, InputError
from flappy_core.policy.policy import load_policy
from flappy_core.storage.ledger import Ledger
from flappy_core.storage.run_folder import RunFolder
from tests.support import ROOT, TINY, free_port, saved_state, saved_tensors, summary_of, wait_until


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
            patch.setenv(name, "true")
        store = fsspec.filesystem("s3", use_listings_cache=False)
        store.mkdir("bucket")
        yield store
    server.stop()


def resume(source, **changes):
    return flappy_apex.train(resume=source, quiet=True, **changes)


@pytest.mark.parametrize("url", ["s3://bucket/whole", "file://{}/mirror"])
def test_a_run_resumes_exactly_from_its_mirror_alone(s3, tiny, tmp_path, url):
    url = url.format(tmp_path)
    shutil.rmtree(tiny(mirror=url))
    for updates in (60, 80):
        resumed = resume(url, max_updates=updates)
    np.testing.assert_equal(saved_tensors(resumed), saved_tensors(tiny(max_updates=80)))
    store, root = fsspec.core.url_to_fs(url, use_listings_cache=False)
    assert sorted(path[-6:] for path in store.ls(f"{root}/checkpoints")) == ["000002", "000003"]
    for name in ("policy.msgpack", "metrics.jsonl", "config.yaml"):
        assert store.cat_file(f"{root}/{name}") == (resumed.path / name).read_bytes()


def test_a_killed_run_has_already_been_mirrored(s3, launch):
    process = launch(TINY | {"max_updates": 10**9, "checkpoint.seconds": 0.5, "mirror": "s3://bucket/killed"})
    wait_until(lambda: s3.glob("bucket/killed/checkpoints/*/state.msgpack"))
    process.kill()
    process.wait()
    assert saved_state(resume("s3://bucket/killed", max_updates=1))["pipeline"]["counts"]["updates"] > 1


def test_a_mirror_never_destroys_other_work(s3, tiny):
    first = tiny(mirror="s3://bucket/taken")
    with pytest.raises(InputError, match="is not empty"):
        tiny(mirror="s3://bucket/taken")
    resume("s3://bucket/taken", max_updates=80)
    with pytest.raises(InputError, match="has a later checkpoint"):
        resume(first, max_updates=50)


@pytest.mark.parametrize(
    ("url", "complaint"), [("nope://x", "Protocol not known"), ("sftp://me:secret@127.0.0.1/x", "password")]
)
def test_a_bad_url_is_refused_before_training(tiny, url, complaint):
    with pytest.raises(InputError, match=complaint):
        tiny(mirror=url)


def test_an_empty_url_has_nothing_to_resume(s3):
    with pytest.raises(InputError, match="nothing to resume"):
        resume("s3://bucket/none")


def test_a_failed_last_upload_does_not_pass_for_success(s3, tiny, monkeypatch):
    monkeypatch.setattr(Mirror, "_prune", lambda *_: 1 / 0)
    with pytest.raises(FlappyError, match="cannot use s3://bucket/broken"):
        tiny(mirror="s3://bucket/broken")


@pytest.fixture(params=["s3", "file"])
def url(request, s3, tmp_path):
    return f"s3://bucket/{tmp_path.name}" if request.param == "s3" else f"file://{tmp_path}/mirror"


def test_of_runs_that_start_together_exactly_one_gets_the_mirror(url, tmp_path, monkeypatch):
    together, send, waited = threading.Barrier(3), Mirror._send, set()

    def send_together(mirror, *arguments):
        if mirror not in waited:
            waited.add(mirror)
            together.wait(60)
        send(mirror, *arguments)

    def claim(name):
        with suppress(InputError):
            Mirror(url).claim(Ledger(RunFolder.create(tmp_path / name), name, {}), 0)
            return name

    monkeypatch.setattr(Mirror, "_send", send_together)
    with ThreadPoolExecutor(3) as pool:
        assert sum(name is not None for name in pool.map(claim, "abc")) == 1


def test_a_copied_folder_and_its_original_never_share_a_mirror(url, tiny, tmp_path):
    copy = shutil.copytree(first := tiny(mirror=url), tmp_path / "copy")
    resume(copy)  # it has nothing to write, so it takes nothing
    resume(first)
    resume(copy, until="score")
    with pytest.raises(InputError, match="has a later checkpoint"):
        resume(first, max_updates=80)
    assert resume(first, max_updates=80, mirror="none").summary["mirror"] is None
    resume(copy.rename(tmp_path / "moved"), max_updates=60)
    assert resume(url).summary["updates"] == 60


def test_a_live_run_keeps_its_mirror(launch, tmp_path):
    launch(TINY | {"max_updates": 10**9, "checkpoint.seconds": 0.5, "mirror": "backup", "run_dir": "run"})
    wait_until(lambda: list(tmp_path.glob("backup/checkpoints/*/state.msgpack")))
    with pytest.raises(InputError, match="is being written by the run in"):
        flappy_apex.train(**TINY, mirror="backup", run_dir="second")
    assert not (tmp_path / "second").exists()


def test_a_writer_that_was_displaced_from_another_machine_writes_nothing_more(tiny, tmp_path, monkeypatch):
    first = tiny(mirror="backup")
    (mirror := Mirror(f"file://{tmp_path}/backup")).claim(Ledger.read(RunFolder(first)), 1)
    resume(mirror.url, max_updates=80)
    with pytest.raises(FlappyError, match="taken over"):
        mirror.upload(RunFolder(first))
    assert summary_of("backup")["updates"] == 80


def test_a_better_policy_in_the_mirror_is_kept(tiny, proved_run, tmp_path):
    first = tiny(mirror="backup")
    shutil.copy(proved_run.path / "policy.msgpack", tmp_path / "backup")
    assert resume(first, max_updates=50).policy.pack() == load_policy("backup").pack() == proved_run.policy.pack()


def test_a_released_mirror_is_taken_over_by_its_own_run(tmp_path):
    for name in ("run", "backup"):
        shutil.copytree(ROOT / "tests/data/format-1/small", tmp_path / name)
    resume("run", mirror="backup", max_updates=60)
    assert summary_of("backup")["updates"] == 60


def test_a_relative_mirror_stays_where_it_was_and_other_folders_are_left_alone(tiny, tmp_path, monkeypatch):
    first = tiny(mirror="file://backup")
    for folder in (first.path, tmp_path / "backup"):
        shutil.copytree(folder / "checkpoints/000001", folder / "checkpoints/backup1")
    monkeypatch.chdir(first.path)
    for updates in (50, 60):
        resume(first, max_updates=updates)
    assert not (first.path / "backup").exists()
    assert sorted(path.name for path in tmp_path.glob("backup/checkpoints/*")) == ["000002", "000003", "backup1"]


def test_a_refused_download_leaves_nothing_in_the_way(tiny, tmp_path):
    url = tiny(mirror="backup").summary["mirror"]
    with pytest.raises(InputError, match="seed cannot change"):
        resume(url, run_dir="again", seed=1)
    assert not (tmp_path / "again").exists()


def test_a_copy_that_has_claimed_the_mirror_keeps_it_before_it_uploads(tiny, tmp_path):
    copy = shutil.copytree(first := tiny(mirror="backup"), tmp_path / "copy")
    Mirror(first.summary["mirror"]).claim(Ledger.read(RunFolder(copy)), 1)  # and is killed before it notes the claim
    with pytest.raises(InputError, match=f"belongs to the copy of this run in {copy}"):
        resume(first, max_updates=80)
    resume(copy, max_updates=60)
    assert summary_of("backup")["updates"] == 60


def test_a_mirror_whose_writer_died_before_a_checkpoint_arrived_can_be_used(tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another-machine")
        Mirror(f"file://{tmp_path}/backup").claim(Ledger(RunFolder.create("dead"), "dead", {}), 0)
    with pytest.raises(InputError, match="has just been taken"):
        tiny(mirror="backup")
    monkeypatch.setattr("distributed.recovery.mirroring._STARTING_SECONDS", 0)
    first = tiny(mirror="backup")
    (tmp_path / "backup/checkpoints/000001/state.msgpack").unlink()
    assert resume(first.summary["mirror"], max_updates=8).policy.pack() == first.policy.pack()
