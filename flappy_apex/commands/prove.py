"""Check every state that a policy can reach, over every sequence of pipes. Exits with 0 only if it is proved."""

import shlex

from actors.settings import EvaluationSettings
from distributed.options.flags import given_settings, whole
from flappy_apex.commands.shared import LEVEL, beside, emit, policy_parser, progress_bar, user_path
from flappy_apex.evaluation import game_of
from flappy_core.policy.policy import load_policy
from flappy_core.progress import finish
from flappy_core.storage.files import writing


def run(arguments: list[str]) -> int:
    parser = policy_parser("prove", __doc__)
    budget = EvaluationSettings.model_fields["proof_states"].default
    parser.add_argument(
        "--max-states", type=whole(1), default=budget, metavar="N", help=f"Give up here. [{budget:.0e}]"
    )
    parser.add_argument("--out", type=user_path, metavar="FILE", help="Where a refutation goes. [beside the policy]")
    parser.add_settings(LEVEL, show_defaults=False)
    options = parser.parse(arguments)
    policy = load_policy(options.policy)
    check = game_of(policy, given_settings(options)).check(policy, options.max_states)
    with progress_bar("Checking") as progress:
        proof = finish(check, progress)

    result, level = proof.as_dict(), proof.level
    if proof.course:
        path = options.out or beside(options.policy, "refutation.json")
        with writing(path) as draft:
            proof.course.save(draft)
        result["course_file"] = str(path)
        lines = [
            f"refuted at {level}: it crashes after inheriting velocity {proof.course.velocity}, "
            f"on gaps {', '.join(map(str, proof.course.gaps))}",
            f"Replay it with `flappy evaluate` or: flappy watch {shlex.join([options.policy, '--course', str(path)])}",
        ]
    elif proof.verdict == "proved":
        slowest, fastest = proof.velocities
        lines = [
            f"proved at {level}: no crash in {proof.states:,} states",
            f"That covers every sequence of gaps, and inherited velocities from {slowest} to {fastest}.",
        ]
    else:
        lines = [f"unknown at {level} after {proof.states:,} states: {proof.reason}"]
    emit(options.json, result, *lines)
    return 0 if proof.verdict == "proved" else 1
