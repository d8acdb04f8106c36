"""watch, report, export and the heat map."""

import json
import shutil
from html.parser import HTMLParser

import gymnasium
import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
from matplotlib.figure import Figure
from PIL import Image

from distributed.monitoring.closing import closing_lines
from distributed.options.resolve import resolve
from flappy_apex import InputError, cli
from flappy_apex.evaluation import game_of
from flappy_apex.films import film
from flappy_apex.reports import charts
from flappy_apex.reports.page import draw_charts
from flappy_apex.reports.records import Record, group_by_settings
from flappy_apex.sweeps.plan import Sweep
from flappy_apex.sweeps.trial import run_trial
from flappy_core.storage.run_folder import RunFolder
from flappy_games.flappy.level import Course, Level
from flappy_games.rendering import AGENT, PERSON, pixels
from tests.support import FLAPPY, TINY, a_game, environment, run, seed


def command(*arguments):
    assert cli.run([*map(str, arguments)]) == 0


def centre_of(picture, colour):
    rows, columns = np.nonzero((np.abs(picture.astype(int) - colour) < 12).all(2))
    return columns.mean(), rows.mean()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"network.dueling": "max", "network.activation": "relu6", "view": "raw"},
        {"network.dueling": "none", "network.activation": "hardtanh", "frame_stack": 2, "view": "two-pipes"},
        {"recipe": "rainbow"},
        {"network.atoms": 9, "network.dueling": "max", "env": "bars"},
        {"env": "bars", "bars_view": "grid", "network.convolutions": [4, 8], "network.split_streams": True},
        {"env": "CartPole-v1", "network.atoms": 5, "network.dueling": "none"},
        {"env": "FrozenLake-v1"},
        {"env": "Blackjack-v1", "network.layer_norm": True, "network.dueling": "max"},
    ],
    ids=str,
)
def test_onnxruntime_picks_the_same_actions_on_100_000_played_states(tiny, changes):
    finished = tiny(changes)
    command("export", finished.path)
    policy, rng, states = finished.policy, np.random.default_rng(0), []
    engine = game_of(policy, {}).engine(200, seed())
    for _ in range(500):
        states.append(engine.observations.copy())
        step = engine.step(np.where(rng.random(200) < 0.2, rng.integers(policy.actions, size=200), policy(states[-1])))
        if (over := step.terminated if step.truncated is None else step.terminated | step.truncated).any():
            engine.reset(over)
    states = np.concatenate(states)
    inputs = {"observation": np.float32(states).reshape(len(states), -1)}
    actions, values = onnxruntime.InferenceSession(finished.path / "policy.onnx").run(None, inputs)
    np.testing.assert_allclose(values.T, policy.values(states), atol=1e-4, rtol=1e-4)
    clear = np.ptp(np.sort(values)[:, -2:], axis=1) > 1e-5
    assert clear.mean() > 0.99 and (actions == policy(states))[clear].all()


@pytest.mark.parametrize("env", ["flappy", "bars", "CartPole-v1"])
def test_a_gif_is_made_with_no_display(tiny, env):
    without = {name: value for name, value in environment().items() if name not in ("DISPLAY", "WAYLAND_DISPLAY")}
    done = run([*FLAPPY, "watch", tiny(env=env).path, "--out", "a.gif", "--seconds", 2, "--q-values"], env=without)
    with Image.open("a.gif") as gif:
        assert gif.n_frames > 3 and (done.stdout, done.stderr) == ("Wrote a.gif\n", "")
        assert sum(gif.seek(frame) or gif.info["duration"] for frame in range(gif.n_frames)) == 2000


def test_a_refutation_is_filmed_to_its_crash_as_mp4(proved_run, tmp_path):
    assert cli.run(["prove", str(proved_run.path), "--pipe-gap", "60", "--out", "course.json"]) == 1
    command("watch", proved_run.path, "--course", "course.json", "--out", "crash.mp4")
    gaps = len(json.loads((tmp_path / "course.json").read_text())["gaps"])
    assert 60 < imageio_ffmpeg.count_frames_and_secs("crash.mp4")[0] < 30 + 80 + 41 * gaps


def test_a_window_without_a_display_says_what_to_do(proved_run):
    (line,) = run(
        [*FLAPPY, "watch", proved_run.path], status=2, env=environment(SDL_VIDEODRIVER="dummy")
    ).stderr.splitlines()
    assert "--out" in line


def test_a_person_flies_their_own_bird_through_the_same_pipes(proved_run):
    frames = film(proved_run.policy, a_game(), seed=0, with_person=True, course=Course(Level(), [100], 0))
    next(frames)
    waiting = [pixels(frames.send(False)) for _ in range(2)]
    assert (waiting[0] == waiting[1]).all()
    for step in range(40):
        picture = pixels(frames.send(step % 19 == 0))
    agent, person = picture[:, :288], picture[:, -288:]
    assert (agent[70:380, 120:] == person[70:380, 120:]).all() and (agent[:70, 170:] != waiting[0][:70, 170:288]).any()
    env = gymnasium.make("flappy_apex:FlappyBird-PLE-v0")
    env.reset(options={"gaps": [100]})
    y = [env.step(int(step % 19 == 0))[0][0] for step in range(40)][-1]
    assert centre_of(person, PERSON) == pytest.approx((57, y + 12), abs=6)


@pytest.mark.parametrize(("name", "bird"), [("FlappyBird-PLE-v0", (57, 268)), ("FlappyBars-v0", (200, 200))])
def test_gymnasiums_render_modes(name, bird, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    from flappy_games.rendering import pygame

    env, shown = (gymnasium.make(f"flappy_apex:{name}", render_mode=mode) for mode in ("rgb_array", "human"))
    env.reset(seed=0)
    shown.reset(seed=0)
    assert centre_of(env.render(), AGENT) == pytest.approx(bird, abs=6)
    assert (pixels(pygame.display.get_surface()) == env.render()).all()
    shown.close()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_is_self_contained_and_shows_names_as_text(proved_run, tiny, tmp_path):
    name = '<script>alert("$x^$")<b> & _'
    shutil.copytree(proved_run, tmp_path / name)
    command("report", name, tiny(seed=1).path, tiny(seed=2).path, "--png", "charts")
    page = Page(tmp_path / "report.html")
    assert name in page.text and not {"script", "b"} & page.tags
    assert "proved over" in page.text and "not checked" in page.text
    assert all(source.startswith("data:image/png") for source in page.sources)
    expected = "score-by-time score-by-steps durations loss q-values throughput return-by-epsilon learner-time"
    assert {path.stem for path in tmp_path.glob("charts/*")} == {*expected.split(), "flap-map-1", "flap-map-2"}
    assert len(page.sources) == 10


def test_every_chart_of_a_default_run_has_a_title_and_enough_points(proved_run, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    drawn = draw_charts(group_by_settings([Record.read(proved_run)]))
    assert [figure.get_suptitle() for figure in figures] == [chart.title for chart in drawn]
    lines = {chart.name: figure.axes[0].lines for chart, figure in zip(drawn, figures, strict=True)}
    points = {name: len(found[0].get_xdata()) for name, found in lines.items() if found}
    assert len(points) >= 7 and min(points.values()) >= 5, points


def test_seeds_are_averaged_only_where_all_of_them_are():
    _, axes = charts.new_chart("", "")
    curves = [(np.array(span), np.array([level, level])) for span, level in (([0, 6], 1), ([2, 9], 2), ([1, 7], 6))]
    charts.plot_group(axes, curves, "seeds", 0)
    x, y = axes.lines[-1].get_data()
    assert (x[0], x[-1], set(y)) == (2, 6, {3})


def test_a_running_mean_does_not_lag():
    assert charts.running_mean(np.arange(9.0), 2).tolist() == list(range(9))
    assert charts.running_mean(np.array([0.0, 0, 0, 5, 0, 0, 0]), 2).tolist() == [0, 0, 1, 1, 1, 0, 0]


def test_a_report_compares_a_sweeps_trials(tmp_path):
    base = {name: value for name, value in TINY.items() if name != "seed"}
    sweep = Sweep.create("sweep", base, [{"learner.learning_rate": rate} for rate in ("1e-3", "1e-2", "1e30")], 2)
    with pytest.raises(InputError, match="no trial"):
        command("report", "sweep")
    for name, values in sweep.trials().items():
        sweep.record(name, run_trial(values))
    command("report", "sweep", "--png", "charts")
    assert {"trial-scores", "score-by-steps", "loss"} <= {path.stem for path in tmp_path.glob("charts/*")}
    assert all(rate in Page(tmp_path / "sweep/report.html").text for rate in ("1e-3", "1e-2", "1e30"))
    for metrics in tmp_path.glob("sweep/trials/*.jsonl"):  # as the first release left a sweep
        metrics.unlink()
    command("report", "sweep", "--png", "older")
    assert (tmp_path / "older/score-by-steps.png").exists()


def test_a_tilde_is_the_home_folder(proved_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    shutil.copytree(proved_run, home / "run")
    command("export", "~/run", "--out", "~/x.onnx")
    command("report", "~/run", "--out", "~/x.html", "--png", "~/charts")
    assert cli.run(["prove", "~/run", "--pipe-gap", "60", "--out", "~/x.json"]) == 1
    command("evaluate", "~/run", "--course", "~/x.json")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert {"x.onnx", "x.html", "charts", "x.json"} <= {path.name for path in home.iterdir()}


@pytest.mark.parametrize(("score", "shown"), [(0.95861, "0.9586"), (1000, "1,000.0"), (-13, "-13"), (2e-5, "2e-05")])
def test_scores_keep_their_significant_digits(proved_run, score, shown):
    summary = proved_run.summary | {"final_evaluation": proved_run.summary["final_evaluation"] | {"mean": score}}
    assert closing_lines(summary, "run", resolve({}), a_game())[1].startswith(f"Score: {shown} (")


def test_runs_that_differ_only_by_seed_are_grouped(tiny):
    records = [Record.read(tiny(seed=seed, shards=shards)) for seed, shards in ((1, 1), (2, 1), (1, 2))]
    assert {label: len(group) for label, group in group_by_settings(records).items()} == {
        "shards 1 (2 seeds)": 2,
        "shards 2": 1,
    }


def test_a_report_of_a_run_in_progress(tiny):
    path = tiny().path
    with (path / "metrics.jsonl").open("a") as file:
        file.write('{"kind":"progress","wall_sec')
    command("report", path)
    assert len(Page(path / "report.html").sources) > 5
    for name in ("metrics.jsonl", "policy.msgpack"):
        (path / name).unlink()
    command("report", path)
    assert "No metrics yet" in Page(path / "report.html").text


def test_long_metrics_are_thinned_evenly_and_rare_rows_kept(tmp_path):
    rows = [{"kind": "evaluation" if n % 1000 == 7 else "progress", "n": n} for n in range(10_000)]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    kept = [row["n"] for row in RunFolder(tmp_path).read_metrics(most=100)]
    assert len(kept) <= 111 and set(range(7, 10_000, 1000)) | {0, 9999} <= set(kept) and np.diff(kept).max() <= 129


def test_a_grid_of_levels_with_a_heat_map(proved_run, capsys):
    command(
        "evaluate",
        proved_run.path,
        "--grid",
        "width=288,400",
        "pipe-gap=40,100",
        "--max-score",
        20,
        "--heat-map",
        "m.png",
        "--json",
    )
    cells = {(cell["width"], cell["pipe_gap"]): cell["mean"] for cell in json.loads(capsys.readouterr().out)["grid"]}
    assert len(cells) == 4 and cells[288, 100] == 20 and cells[288, 40] < 5
    with Image.open("m.png") as picture:
        assert picture.width > 400


@pytest.mark.parametrize("name", ["export", "watch", "report"])
def test_an_output_never_overwrites_a_policy(proved_run, name):
    with pytest.raises(InputError, match="must end in"):
        command(name, proved_run.path, "--out", proved_run.path / "policy.msgpack")
