import pickle
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from flappy_core.codec import DTYPES, pack, unpack
from flappy_core.errors import InputError
from flappy_core.messages import Priorities, Sample, Transitions
from flappy_core.policy.policy import POLICY_FORMAT, Policy, load_policy
from flappy_core.storage.checkpoints import CHECKPOINT_FORMAT, CheckpointWriter, read_checkpoint
from flappy_core.storage.files import Format
from tests.support import random_policy

any_array = arrays.arrays(st.sampled_from(sorted(DTYPES)), arrays.array_shapes(min_dims=0, min_side=0))
any_value = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=5) | any_array,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
MESSAGES = [
    Transitions(np.ones((2, 5), np.uint8), np.ones(2, np.float32)),
    Sample(3, np.ones((1, 2), np.int64), np.ones((1, 2), np.float32), np.ones((1, 2, 5), np.uint8)),
    Priorities(3, np.arange(2), np.ones(2, np.float32)),
]


def damaged(data, original):
    """Cut short, or with one byte changed."""
    at = data.draw(st.integers(0, len(original) - 1))
    flipped = original[:at] + bytes([original[at] ^ data.draw(st.integers(1, 255))]) + original[at + 1 :]
    return data.draw(st.sampled_from([original[:at], flipped]))


@given(any_value)
def test_values_survive_the_codec(value):
    np.testing.assert_equal(unpack(pack(value)), value)


@given(st.data(), st.sampled_from(MESSAGES))
def test_a_damaged_message_is_refused_or_still_consistent(data, message):
    np.testing.assert_equal(vars(type(message).unpack(message.pack())), vars(message))
    try:
        decoded = type(message).unpack(damaged(data, message.pack()))
    except InputError:
        return
    assert [np.shape(field) for field in vars(decoded).values()] == [np.shape(f) for f in vars(message).values()]


@given(st.data())
def test_a_damaged_policy_file_is_refused_or_unchanged(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "policy.msgpack"
    random_policy().save(path)
    path.write_bytes(damaged(data, path.read_bytes()))
    try:
        policy = load_policy(path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert policy.pack() == random_policy().pack()


@given(st.sampled_from(list(Policy.__dataclass_fields__)), any_value)
def test_a_policy_with_any_field_replaced_is_refused_or_usable(name, value):
    try:
        policy = Policy.unpack(pack(unpack(random_policy().pack()) | {name: value}))
    except InputError:
        return
    assert policy(np.zeros(policy.spec.size)) in range(policy.actions)


@given(st.data())
def test_damage_to_any_file_of_a_checkpoint_is_noticed(tmp_path_factory, data):
    writer = CheckpointWriter(folder := tmp_path_factory.mktemp("checkpoints"), keep=2)
    writer.add_part(0, 0, b"transitions")
    writer.commit({"updates": 5})
    path = data.draw(st.sampled_from(sorted((folder / "000001").iterdir())))
    path.write_bytes(damaged(data, path.read_bytes()))
    try:
        checkpoint = read_checkpoint(folder / "000001")
    except InputError as error:
        assert path.name in str(error)
    else:
        assert (checkpoint.state, checkpoint.read_part(0, 0)) == ({"updates": 5}, b"transitions")


@given(any_value)
def test_a_checkpoint_of_something_else_is_refused(tmp_path_factory, value):
    CHECKPOINT_FORMAT.write((folder := tmp_path_factory.getbasetemp()) / "state.msgpack", pack({"parts": value}))
    with pytest.raises(InputError):
        read_checkpoint(folder)


@pytest.mark.parametrize(
    "body",
    [
        msgpack.packb({"layers": [[{"$array": "<f4", "shape": [10**6, 10**6], "data": b"1234"}] * 3]}),
        msgpack.packb({"$array": "|O", "shape": [1], "data": b"12345678"}),
        b"\xdd\x7f\xff\xff\xff",
        b"\xc6\x7f\xff\xff\xff",
        b"\x91" * 5000,
    ],
    ids=["huge shape", "objects", "huge list", "huge bytes", "deep"],
)
def test_a_file_cannot_claim_more_than_it_holds(tmp_path, body):
    POLICY_FORMAT.write(tmp_path / "p", body)
    tracemalloc.start()
    with pytest.raises(InputError):
        load_policy(tmp_path / "p")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_a_pickle_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "p").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="not a flappy-apex policy"):
        load_policy(tmp_path / "p")
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_says_to_upgrade(tmp_path):
    Format("policy", 3).write(tmp_path / "p", b"")
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        load_policy(tmp_path / "p")
