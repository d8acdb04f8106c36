"""Write a policy as ONNX, from the game's raw observation to the action."""

from flappy_apex.commands.shared import beside, emit, policy_parser, user_path, writing
from flappy_core.errors import InputError
from flappy_core.extras import require
from flappy_core.policy.policy import load_policy


def run(arguments: list[str]) -> int:
    parser = policy_parser("export", __doc__)
    parser.add_argument("--out", type=user_path, metavar="FILE", help="The .onnx file. [beside the policy]")
    options = parser.parse(arguments)
    require("export", "exporting", "onnx")
    policy, path = load_policy(options.policy), options.out or beside(options.policy, "policy.onnx")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"--out ({path}) must end in .onnx")
    from flappy_apex.onnx_export import to_onnx

    with writing(path) as draft:
        draft.write_bytes(to_onnx(policy).SerializeToString())
    size = policy.layers[0].inputs
    emit(
        options.json,
        {"path": str(path), "observation_size": size, "actions": policy.actions},
        f"Wrote {path}: observation (N, {size}) float32 -> action (N,), q_values (N, {policy.actions})",
    )
    return 0
