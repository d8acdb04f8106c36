import importlib.util
import sys

import pytest

import flappy_apex
from distributed.options.flags import Parser, given_settings
from distributed.options.resolve import fields, resolve
from distributed.options.settings_file import read_settings, settings_text
from flappy_core.errors import InputError
from tests.support import run


def from_flags(*arguments):
    parser = Parser("test", None)
    parser.add_settings(fields())
    return given_settings(parser.parse(arguments))


@pytest.fixture
def from_file(tmp_path):
    def read(text):
        (tmp_path / "settings.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return resolve(read_settings(tmp_path / "settings.yaml"))

    return read


CLEAN = {"seed": 10, "learner.learning_rate": 0.0001, "replay.capacity": 1_000_000, "learner.double": False}


@pytest.mark.parametrize(
    "text",
    [
        "seed: 10\nlearner:\n  learning_rate: 0.0001\n  double: false\nreplay:\n  capacity: 1000000\n",
        "\ufeffseed: 010\r\nlearner:\r\n  learning_rate: 1e-4\r\n  double: no\r\nreplay:\r\n  capacity: 1_000_000",
        "---\n#\nseed: '10' \nlearner.learning-rate: 1E-4 #\nlearner: {double: Off}\nreplay.capacity: 1e6\nflow:\n",
        "seed:\xa010\nlearner:\n\xa0\xa0learning_rate: 1e-4\n\xa0\xa0double: false\n",
        '{"seed": 10.0, "learner": {"learning_rate": 1e-04, "double": false}, "max_updates": null}',
    ],
)
def test_files_as_people_type_them(from_file, text):
    assert from_file(text) == resolve(CLEAN)


@pytest.mark.parametrize("text", ["", "\n", "# nothing yet\n", "\ufeff"])
def test_an_empty_file_gives_the_defaults(from_file, text):
    assert from_file(text) == resolve({})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("seed: 1\nactors: 2\nseed: 2", "line 3: seed is given twice"),
        ("replay.capacity: 5\nreplay:\n  capacity: 6", "replay.capacity is given twice"),
        ("pipe-gap: 90\npipe_gap: 80", "pipe_gap is given twice"),
        ("replay:\n  capcity: 5", "Did you mean replay.capacity"),
        ("batch_size: 5", "Did you mean learner.batch_size"),
        ("replay: 5", "replay is a section"),
        ("actors: yes", "actors .'yes'. must be a valid integer"),
        ("actors: 2.5", "actors .'2.5'. must be a valid integer"),
        ("shards:", "shards .empty. must be"),
        ("learner:\n  learning_rate: 0,001", "learner.learning_rate .'0,001'. must be a valid number"),
        ("learner:\n  learning_rate: .nan", "learner.learning_rate"),
        ("learner:\n\tdouble: no", "line 2.*not tabs"),
        ("- seed", "setting: value"),
        ("seed: !!python/object/apply:os.getpid []", "tags"),
        ("seed: &a [*a]", "nested too deeply"),
        (b"seed: \xe9", "not UTF-8"),
    ],
)
def test_mistakes_in_a_file_are_named(from_file, text, complaint):
    with pytest.raises(InputError, match=complaint):
        from_file(text)


def test_flags_take_the_same_forms():
    typed = from_flags(
        "--seed=10", "--learner.learning_rate", "1e-4", "--learner.no-double", "--replay.capacity", "1e6"
    )
    assert resolve(typed) == resolve(CLEAN)
    for layers in (["32,16"], ["32", "16"], ["[32, 16]"]):
        assert resolve(from_flags("--network.layers", *layers, "--serial")).network.layers == (32, 16)
    assert resolve(from_flags("--max-seconds", "none")).max_seconds is None


def test_every_setting_has_help():
    assert all(field.description.endswith(".") for field in fields().values())


def test_written_settings_read_back_the_same(from_file):
    settings = resolve(CLEAN | {"learner.weight_decay": 1e-7, "max_seconds": None, "network.layers": []})
    assert from_file(settings_text(settings)) == settings


BOMB = "env_kwargs:\n  a: &a [" + "x," * 40 + "]\n"
BOMB += "".join(f"  {name}: &{name} [" + f"*{before}," * 40 + "]\n" for before, name in ("ab", "bc", "cd"))


@pytest.mark.parametrize(
    "text", [BOMB, BOMB + "? *d\n: 1\n", "seed: [" + "1," * 3_000_000 + "]"], ids=["aliases", "as a key", "6 MB"]
)
def test_a_file_that_is_or_stands_for_too_much_text_is_refused(tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(InputError, match="at most 50,000 characters"):
        read_settings("settings.yaml")


def test_flags_override_the_file_which_overrides_the_defaults(tiny, tmp_path):
    (tmp_path / "mine.yaml").write_text("shards: 3\nactors: 5\n")
    saved = read_settings(tiny(config=tmp_path / "mine.yaml").path / "config.yaml")
    assert (saved["shards"], saved["actors"], saved["width"]) == ("3", "3", "288")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--actor 3", "Did you mean --actors?"),
        ("--learning-rate 1", "Did you mean --learner.learning-rate?"),
        ("--actors 0", "actors ('0') must be greater than or equal to 1"),
        ("--actors 1000000", "actors"),
        ("--actors 4000 --flow.message 1e5 --actor.games 65536 --actor.n-step 100", "of memory"),
        ("--device gpu", "must be 'auto', 'cpu' or 'cuda'"),
        ("--replay.capacity 1000", "replay.capacity (1,000) is below replay.warmup"),
        ("--replay.capacity 1e12", "replay.capacity (1,000,000,000,000) needs"),
        ("--flow.samples-per-insert 0", "flow.samples_per_insert"),
        ("--height 100", "no room for pipe_gap"),
        ("--serial --address auto", "serial runs without Ray"),
        ("--until proof --target-score 5", "target_score applies to until score"),
        ("--target-score 5000", "cannot be met"),
        ("--config missing.yaml", "cannot read missing.yaml"),
        ("--run-dir /dev/null/run", "cannot make the run folder"),
        ("--resume missing", "nothing to resume"),
    ],
)
def test_bad_input_gets_one_line_before_ray_or_torch_load(arguments, complaint, tmp_path):
    done = run([sys.executable, "-X", "importtime", "-m", "distributed.launch", *arguments.split()], status=2)
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("import time:")]
    assert line.startswith("error: ") and complaint in line
    assert not {"ray", "torch"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(importlib.util.find_spec("ple") is not None, reason="real PLE is installed")
def test_without_ple_the_error_points_to_its_instructions():
    with pytest.raises(InputError, match="ntasfi/PyGame-Learning-Environment"):
        flappy_apex.train(engine="ple")


def test_typed_settings_go_over_their_games_defaults():
    settings = flappy_apex.Settings(env="bars", serial=True, max_updates=3, evaluation={"episodes": 2})
    saved = read_settings(flappy_apex.train(settings, actors=1, quiet=True).path / "config.yaml")
    assert (saved["until"], saved["bars_view"], saved["evaluation.episodes"]) == ("budget", "corridor", "2")


@pytest.mark.parametrize(
    ("given", "round_", "every"),
    [
        ({"serial": "false"}, 64, 512),
        ({"serial": "yes"}, 32, 512),
        ({"serial": True, "flow.round": 7, "until": "budget"}, 7, 4096),
        ({"serial": True, "env": "CartPole-v1", "until": "budget"}, 16, 128),
    ],
)
def test_flappys_pace_follows_the_runtime_and_the_goal(given, round_, every):
    settings = resolve(given)
    assert (settings.flow.round, settings.evaluation.every) == (round_, every)
