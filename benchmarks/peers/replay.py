"""Prioritized buffers as three actions each: update a round's priorities, sample a round, insert a message.

The peer stores a transition as one row, which is its fastest layout. Only our shard also pays for msgpack.
"""

import sys
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.parts import MESSAGE, ROUND, changing_errors, replay_rates, shard_actions, transitions


def float_rows():
    message = transitions(MESSAGE)
    return message.rows.view(np.float32), message.priorities


def torchrl(capacity):
    sys.path.insert(0, str(Path(sys.prefix) / "torchrl"))  # see the Makefile
    import torch
    from torchrl.data import LazyTensorStorage, PrioritizedReplayBuffer

    torch.set_num_threads(1)
    rows, priorities = map(torch.from_numpy, float_rows())
    buffer = PrioritizedReplayBuffer(alpha=0.9, beta=0.2, storage=LazyTensorStorage(capacity))
    while len(buffer) < capacity:
        buffer.update_priority(buffer.extend(rows), priorities)
    keys, errors = buffer.sample(ROUND, return_info=True)[1]["index"], cycle(torch.from_numpy(changing_errors()))
    return {
        "updated": lambda: buffer.update_priority(keys, next(errors)),
        "sampled": lambda: buffer.sample(ROUND, return_info=True),
        "inserted": lambda: buffer.extend(rows),  # at the highest priority so far, which saves it a call
    }


BUFFERS = {"ours": shard_actions, "TorchRL": torchrl}


def rates(name, capacity):
    return replay_rates(BUFFERS[name](capacity))
