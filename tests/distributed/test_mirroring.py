import shutil

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

import flappy_apex
from distributed.mirroring import Mirror
from flappy_core.errors import FlappyError, InputError
from tests.support import TINY, free_port, saved_state, saved_tensors, wait_until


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
    monkeypatch.setattr(Mirror, "_send", lambda *_: 1 / 0)
    with pytest.raises(FlappyError, match="cannot use s3://bucket/broken"):
        tiny(mirror="s3://bucket/broken")
