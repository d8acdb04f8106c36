import pytest

from flappy_games.flappy.level import Level
from flappy_games.flappy.proof.solve import narrowest_gap, survivable, survivable_seeing
from tests.flappy_games.flappy.proof.brute_force import first_states, successors


@pytest.mark.parametrize(("size", "gap"), [((288, 512), 62), ((256, 256), 35)])
def test_finds_the_known_narrowest_gaps(size, gap):
    assert narrowest_gap(*size) == gap
    assert survivable(Level(*size, gap))


def test_a_screen_too_short_to_fly_on_has_no_gap():
    assert narrowest_gap(288, 80) is None


def survives_knowing_everything(level):
    """The same question for a player who sees all three gaps, by plain backward induction over explicit states."""
    starts, moves = first_states(level, range(-8, 11)), {}
    waiting = set(starts)
    while waiting:
        state = waiting.pop()
        moves[state] = [after for flap in (0, 1) if (after := successors(level, state, flap))]
        waiting.update(later for after in moves[state] for later in after if later not in moves)
    safe = set(moves)
    while doomed := {state for state in safe if not any(safe.issuperset(after) for after in moves[state])}:
        safe -= doomed
    return starts <= safe


class TwoGaps(Level):
    tops = range(12, 14)


@pytest.mark.parametrize(("gap", "expected"), [(35, False), (36, True)])
@pytest.mark.slow
def test_agrees_with_explicit_backward_induction(gap, expected):
    level = TwoGaps(120, 90, gap)
    assert survives_knowing_everything(level) == expected
    assert survivable_seeing(level, 1) == survivable_seeing(level, 2) == expected
