"""Write a policy as ONNX, from the game's raw observation to the action."""

import numpy as np

from flappy_apex.commands.shared import beside, emit, policy_parser, user_path
from flappy_core.errors import InputError
from flappy_core.masks import MASK_KEY
from flappy_core.policy.policy import load_policy
from flappy_core.storage.files import writing


def run(arguments: list[str]) -> int:
    parser = policy_parser("export", __doc__)
    parser.add_argument("--out", type=user_path, metavar="FILE", help="The .onnx file. [beside the policy]")
    options = parser.parse(arguments)
    policy, path = load_policy(options.policy), options.out or beside(options.policy, "policy.onnx")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"--out ({path}) must end in .onnx")
    from flappy_apex.onnx_export import exported_inputs, takes_a_mask, to_onnx

    with writing(path) as draft:
        draft.write_bytes(to_onnx(policy).SerializeToString())
    inputs = {column.name: (["N", *column.shape], np.dtype(column.dtype).name) for column in exported_inputs(policy)}
    inputs |= {MASK_KEY: (["N", policy.actions], "bool, optional")} if takes_a_mask(policy) else {}
    action = "N," if policy.choices is None else ", ".join(map(str, ("N", *policy.choices.shape[1:])))
    taken = ", ".join(f"{name} ({', '.join(map(str, shape))}) {dtype}" for name, (shape, dtype) in inputs.items())
    emit(
        options.json,
        {"path": str(path), "observation_size": policy.spec.size, "actions": policy.actions, "inputs": inputs},
        f"Wrote {path}: {taken} -> action ({action}), q_values (N, {policy.actions})",
    )
    return 0
