"""Say whether a perfect player can survive a level for ever, and find the narrowest gap that allows it."""

from distributed.options.flags import Parser, given_settings
from distributed.options.resolve import build
from flappy_apex.commands.shared import LEVEL, add_json, emit
from flappy_apex.evaluation import game_of
from flappy_core.errors import InputError
from flappy_core.policy.policy import load_policy
from flappy_games.catalog import make_game
from flappy_games.flappy.game import Flappy
from flappy_games.flappy.proof.solve import TooLargeError, narrowest_gap, survivable
from flappy_games.settings import GameSettings


def run(arguments: list[str]) -> int:
    parser = Parser("flappy solve", __doc__)
    parser.add_argument("policy", nargs="?", metavar="POLICY", help="Take the level from this run or policy.")
    add_json(parser)
    parser.add_settings(LEVEL)
    options = parser.parse(arguments)
    given = given_settings(options)
    game = game_of(load_policy(options.policy), given) if options.policy else make_game(build(GameSettings, given))
    if not isinstance(game, Flappy):
        raise InputError(f"only PLE's game can be solved, and this policy plays {game}")
    level = game.level
    can = survivable(level)
    try:
        narrowest = narrowest_gap(level.width, level.height)
        limit = f"The narrowest gap that can is {narrowest}." if narrowest else "No gap on this screen can."
    except TooLargeError as error:
        narrowest, limit = None, f"The narrowest gap that can is unknown: {error}."
    result = level._asdict() | {"survivable": can, "narrowest_gap": narrowest}
    emit(options.json, result, f"{level} {'can' if can else 'cannot'} be survived for ever.", limit)
    return 0
