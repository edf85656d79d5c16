"""Which starts count as the same experiment."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TransformReward
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext import DoubleDQN
from tests.helpers import Calling, CountingEnv, quick, stop_at

FACTOR = 1


class Task(CountingEnv):
    def __init__(self, data=None, task_id=0, surrender_penalty=0, port=0):
        super().__init__()
        self.data, self.task_id, self.surrender_penalty, self.port = data, task_id, surrender_penalty, port


class RecordBonus(gymnasium.RewardWrapper):
    def __init__(self, env, bonus):
        super().__init__(env)
        self.bonus = bonus

    def reward(self, reward):
        return reward + self.bonus


class Renaming(CountingEnv):
    def __init__(self, price):
        super().__init__()
        self.cost = price


def with_a_global(value):
    globals()["FACTOR"] = value
    return TransformReward(Task(), lambda reward: FACTOR * reward)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: Task(f"level {x}"), 'env.data was "level 1"'),
        (lambda x: Task({"price": x}), "env.data.price was 1"),
        (lambda x: Task(np.full(99, x)), "env.data was"),
        (lambda x: Task([0] * 999 + [x]), "env.data was"),
        (lambda x: Task(pd.DataFrame({"name": ["a"] * 99, "price": x})), "env.data.values was"),
        (lambda x: Task(task_id=x), "env.task_id was 1"),
        (lambda x: Task(surrender_penalty=x), "env.surrender_penalty was 1"),
        (lambda x: DummyVecEnv([Task, lambda: Task(x)]), r"env.data \(in env 2\) was 1"),
        (lambda x: RecordBonus(Task(), x), "RecordBonus.bonus was 1"),
        (with_a_global, "func.FACTOR was 1"),
    ],
)
def test_what_an_env_was_built_from_tells_runs_apart(make, message, tmp_path):
    for _ in range(2):
        quick(DoubleDQN, make(1), checkpoint_dir=tmp_path).learn(40, stop_at(12))
    with pytest.raises(ValueError, match=message):
        quick(DoubleDQN, make(2), checkpoint_dir=tmp_path).learn(40)


def test_a_port_and_a_wrapper_that_only_records_are_free_to_change(tmp_path):
    quick(DoubleDQN, Task(port=1), checkpoint_dir=tmp_path).learn(12)
    again = quick(DoubleDQN, RecordEpisodeStatistics(Task(port=2)), checkpoint_dir=tmp_path)
    assert again.learn(12, stop_at(0)).num_timesteps == 12


def test_a_difference_that_may_be_mere_state_warns_while_unfinished_and_is_refused_after(tmp_path):
    quick(DoubleDQN, Renaming(1), checkpoint_dir=tmp_path).learn(20, stop_at(12))
    with pytest.warns(match="env.cost was 1 and is now 2"):
        quick(DoubleDQN, Renaming(2), checkpoint_dir=tmp_path).learn(20)
    with pytest.raises(ValueError, match="env.cost was"):
        quick(DoubleDQN, Renaming(3), checkpoint_dir=tmp_path).learn(20)


@pytest.mark.parametrize("calls_before", [0, 1])
def test_weights_set_by_load_state_dict_tell_runs_apart(calls_before, tmp_path):
    def run(seed):
        model = quick(DoubleDQN, checkpoint_dir=tmp_path)
        for _ in range(calls_before):
            model.learn(12)
        model.policy.load_state_dict(quick(DoubleDQN, seed=seed).policy.state_dict())
        model.learn(12)

    run(1), run(1)
    with pytest.raises(ValueError, match="starting weights"):
        run(2)


def test_an_unseeded_run_resumes_until_it_has_finished(tmp_path):
    def run(callback=None):
        model = quick(DoubleDQN, seed=None, checkpoint_dir=tmp_path)
        return model.learn(12).learn(12, callback, reset_num_timesteps=False)

    assert run(stop_at(15)).num_timesteps == 15
    assert run(stop_at(0)).num_timesteps == 16
    run()
    with pytest.raises(ValueError, match="finished run without a seed"):
        run()


def test_the_seed_that_the_refusal_names_continues_an_unseeded_script(tmp_path):
    quick(DoubleDQN, seed=None, checkpoint_dir=tmp_path).learn(12)
    with pytest.raises(ValueError, match="pass seed=") as refusal:
        quick(DoubleDQN, seed=None, checkpoint_dir=tmp_path).learn(12)
    model = quick(DoubleDQN, seed=int(str(refusal.value).rpartition("=")[2][:-1]), checkpoint_dir=tmp_path)
    assert model.learn(12, stop_at(0)).learn(8, reset_num_timesteps=False).num_timesteps == 20


def test_what_a_script_does_between_calls_tells_runs_apart(tmp_path):
    def run(level=1, updates=1):
        model = quick(DoubleDQN, env := Task(), checkpoint_dir=tmp_path).learn(12)
        env.data = level
        model.train(updates)
        model.learn(12)

    run(), run()
    with pytest.raises(ValueError, match="env.data was 1"):
        run(level=2)
    with pytest.raises(ValueError, match="updates between calls was 1"):
        run(updates=2)


def test_an_env_that_changes_its_own_argument_is_still_the_same(tmp_path):
    class Rising(Task):
        def reset(self, **arguments):
            self.task_id += 1
            return super().reset(**arguments)

    def run():
        first, second = Rising(), Task()
        model = quick(DoubleDQN, first, checkpoint_dir=tmp_path)
        for env in (first, second, first):
            model.set_env(env)
            model.learn(12, reset_num_timesteps=False)
        return first.task_id

    assert run() > 0 == run()


def test_the_same_model_resumes_after_a_callback_changed_a_setting(tmp_path):
    def lower_then_stop(model):
        model.learning_rate = 1e-5
        if model.num_timesteps == 13:
            raise KeyboardInterrupt

    model = quick(DoubleDQN, checkpoint_dir=tmp_path, learning_rate=1e-3)
    with pytest.raises(KeyboardInterrupt):
        model.learn(20, Calling(lower_then_stop))
    assert model.learn(20, stop_at(0)).num_timesteps == 14
