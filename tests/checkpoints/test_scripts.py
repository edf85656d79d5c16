"""Any script, stopped anywhere and started again, ends as an unbroken run of it would."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.monitor import Monitor, load_results

from sb3_ext import DoubleDQN, PPOPenalty
from tests.helpers import Calling, CountingEnv, quick

pytestmark = pytest.mark.slow
STATEMENTS = st.one_of(
    st.tuples(st.just("learn"), st.sampled_from([8, 16, 24]), st.booleans()),
    st.tuples(st.sampled_from(["save", "halve gamma"])),
)


class Stopped(Exception):
    pass


class Scripts(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folder = self.root / "run"
        self.has_begun = False

    def teardown(self):
        shutil.rmtree(self.root)

    def start(self, folder, stop=None, after=0, **changes):
        """Run the script. Returns the model, and how many steps this start took."""
        folder.mkdir(exist_ok=True)
        env = NormalizeObservation(Monitor(CountingEnv(length=4), str(folder)))
        model = quick(self.algorithm, env, checkpoint_dir=folder / "checkpoints", checkpoint_interval=8, **changes)
        taken = []

        def count(model):
            taken.append(model.num_timesteps)
            if len(taken) == after and stop == "kill":
                shutil.copytree(folder, self.root / "at the kill")  # What follows would never have been written.
                raise Stopped
            return not (len(taken) == after and stop == "pause")

        evaluation = EvalCallback(Monitor(CountingEnv()), eval_freq=8, n_eval_episodes=1, log_path=folder, verbose=0)
        callbacks = [evaluation, Calling(count), StopTrainingOnMaxEpisodes(10**6)]
        for statement, *arguments in self.script:
            if statement == "learn":
                model.learn(arguments[0], callbacks, log_interval=None, reset_num_timesteps=arguments[1])
                if stop == "pause" and len(taken) == after:
                    break
            elif statement == "halve gamma":
                model.gamma /= 2
            elif self.algorithm is DoubleDQN:
                model.save_replay_buffer(folder / "buffer")
        return model, len(taken)

    def saved_rows(self):
        if not (self.folder / "buffer.pkl").exists():
            return 0
        model = quick(DoubleDQN, NormalizeObservation(CountingEnv()))
        model.load_replay_buffer(self.folder / "buffer")
        return model.replay_buffer.size()

    @initialize(algorithm=st.sampled_from([DoubleDQN, PPOPenalty]), rest=st.lists(STATEMENTS, max_size=5))
    def write_a_script(self, algorithm, rest):
        self.algorithm, self.script = algorithm, [("learn", 16, True), *rest]
        self.unbroken, _ = self.start(self.root / "unbroken")

    @rule(stop=st.sampled_from(["pause", "kill"]), after=st.sampled_from([3, 7, 11, 19, 27]))
    def stop(self, stop, after):
        rows = self.saved_rows()
        with suppress(Stopped):
            self.start(self.folder, stop, after)
            self.has_begun = True
        if (self.root / "at the kill").exists():
            shutil.rmtree(self.folder)
            (self.root / "at the kill").rename(self.folder)
        assert self.saved_rows() >= rows

    @precondition(lambda self: self.has_begun)
    @rule()
    def start_another_experiment(self):
        episodes = (self.folder / "monitor.csv").read_text().count("\n")
        kept = max(path.read_text().count("\n") for path in self.folder.glob("checkpoints/logs/*"))
        with pytest.raises(ValueError, match="learning_rate"):
            self.start(self.folder, learning_rate=0.5)
        assert (self.folder / "monitor.csv").read_text().count("\n") == min(episodes, kept)

    @rule()
    def finish(self):
        rows = self.saved_rows()
        model, _ = self.start(self.folder)
        self.has_begun = True
        for name in ("num_timesteps", "gamma"):
            assert getattr(model, name) == getattr(self.unbroken, name)
        assert model.lr_schedule(0) == self.unbroken.lr_schedule(0)
        total = sum(arguments[0] for statement, *arguments in self.script if statement == "learn")
        assert model.env.envs[0].get_wrapper_attr("obs_rms").count > total
        assert self.saved_rows() >= rows
        evaluated = (
            np.load(folder / "evaluations.npz")["timesteps"] for folder in (self.folder, self.root / "unbroken")
        )
        assert np.array_equal(*evaluated)
        assert load_results(str(self.folder))["l"].sum() >= total // 2
        assert self.start(self.folder)[1] == 0


Scripts.TestCase.settings = settings(max_examples=25, stateful_step_count=5)
TestScripts = pytest.mark.filterwarnings("ignore")(Scripts.TestCase)
