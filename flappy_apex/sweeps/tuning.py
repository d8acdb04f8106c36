"""Runs a sweep's trials on Ray Tune, one CPU each. Results come back to the driver, so no folder has to be shared."""

import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

from distributed.options.recipes import Values
from distributed.runtimes.on_ray.connecting import connect
from distributed.runtimes.on_ray.shipping import fingerprint, settle_in
from flappy_apex.sweeps.trial import run_trial
from flappy_core.silence import environment

_TUNE = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1", "RAY_AIR_NEW_OUTPUT": "0"}


def run_trials(
    trials: dict[str, Values],
    address: str | None,
    modules: Collection[str],
    finished: Callable[[str, dict[str, Any]], None],
) -> None:
    """For a command that ends Ray's processes as it exits."""
    with ExitStack() as cleanup:
        cleanup.enter_context(environment(**_TUNE))
        connect(cleanup, address, modules, owns_process=True)
        from ray import tune

        code = fingerprint()

        class Trial(tune.Trainable):
            def step(self) -> dict[str, Any]:
                settle_in("a trial", code)
                name, values = self.config["trial"]
                return {"done": True, "trial": (name, run_trial(dict(values)))}

            def reset_config(self, _: Any) -> bool:
                return True  # so that trials share processes, and torch is imported once in each

        class Collector(tune.Callback):
            def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict, **_: Any) -> None:
                finished(*result.pop("trial"))

        space = {"trial": tune.grid_search([(name, tuple(values.items())) for name, values in trials.items()])}
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flappy-tune-", ignore_cleanup_errors=True))
        run_config = tune.RunConfig(
            storage_path=scratch,
            verbose=0,
            callbacks=[Collector()],
            failure_config=tune.FailureConfig(max_failures=2),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        )
        tune_config = tune.TuneConfig(reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id)
        tune.Tuner(Trial, param_space=space, run_config=run_config, tune_config=tune_config).fit()
