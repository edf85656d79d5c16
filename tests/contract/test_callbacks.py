"""What callbacks read, change and log, as under SB3's own algorithms."""

import math

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common import callbacks
from stable_baselines3.common.logger import HParam, Image, configure
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import VecMonitor
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_ext import ModularDQN, QActorCritic
from tests.helpers import (
    CONTINUOUS,
    DISTINCT,
    DQNS,
    ON_POLICY,
    Calling,
    CountingEnv,
    RandomEnv,
    action_space_for,
    each,
    logged,
    quick,
    stop_at,
    vec_env,
    weights,
)


class Events(callbacks.BaseCallback):
    """Calls ``at_step`` and ``at_rollout_end`` with itself."""

    def __init__(self, at_step=None, at_rollout_end=None):
        super().__init__()
        self.at_step, self.at_rollout_end = at_step, at_rollout_end

    def _on_step(self):
        if self.at_step:
            self.at_step(self)
        return True

    def _on_rollout_end(self):
        if self.at_rollout_end:
            self.at_rollout_end(self)


def sb3_twin(algorithm, env):
    if algorithm in ON_POLICY:
        return PPO("MlpPolicy", env, n_steps=8, batch_size=16, n_epochs=1, device="cpu")
    return (SAC if algorithm in CONTINUOUS else DQN)("MlpPolicy", env, learning_starts=100, buffer_size=50)


@each(DISTINCT)
def test_locals_have_the_names_kinds_and_shapes_of_sb3s(algorithm):
    def forms_seen_by_a_callback(model):
        forms = {}

        def note(callback):
            arrays = {name: value for name, value in callback.locals.items() if hasattr(value, "shape")}
            forms.update({name: (type(value), tuple(value.shape)) for name, value in arrays.items()})

        model.learn(16, Events(note))
        return forms

    expected = forms_seen_by_a_callback(sb3_twin(algorithm, vec_env(algorithm, 2, length=100)))
    found = forms_seen_by_a_callback(quick(algorithm, vec_env(algorithm, 2)))
    expected.pop("done", None)  # SB3's loop variable.
    assert len(expected) >= 5 and found.items() >= expected.items()


@each(ON_POLICY)
def test_a_rollouts_end_shows_the_filled_buffer_and_the_last_values(algorithm):
    ends = []

    def check(callback):
        buffer, policy = callback.locals["rollout_buffer"], callback.model.policy
        observations = torch.as_tensor(buffer.observations[:, 0], device=policy.device)
        actions = torch.as_tensor(buffer.actions[:, 0, 0], device=policy.device)
        values, log_probs, _ = policy.evaluate_actions(observations, actions)
        np.testing.assert_allclose(buffer.values, values.numpy(force=True), atol=1e-5)
        np.testing.assert_allclose(buffer.log_probs[:, 0], log_probs.numpy(force=True), atol=1e-5)
        assert buffer is callback.model.rollout_buffer and buffer.full and buffer.returns.any()
        ends.append(callback.locals["values"].shape)

    quick(algorithm).learn(30, Events(at_rollout_end=check))
    assert set(ends) == {(1, 1)}


@each(ON_POLICY)
def test_a_reward_added_to_the_buffer_counts_as_if_the_env_had_paid_it(algorithm):
    class Paying(CountingEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + 100 * (self.age == self.length - 1), *rest

    def add_bonus(callback):
        buffer = callback.model.rollout_buffer
        if callback.locals["dones"][0]:
            buffer.rewards[buffer.pos - 1] += 100

    edited = quick(algorithm, CountingEnv(length=4)).learn(24, Events(add_bonus))
    assert torch.equal(weights(edited), weights(quick(algorithm, Paying(length=4)).learn(24)))
    assert not torch.equal(weights(edited), weights(quick(algorithm, CountingEnv(length=4)).learn(24)))


@each(DISTINCT)
def test_a_reward_edited_in_locals_counts(algorithm):
    def run(callback):
        return weights(quick(algorithm).learn(30, callback))

    assert not torch.equal(run(Events(lambda callback: callback.locals["rewards"].fill(3))), run(Events()))


@each(ON_POLICY)
def test_edited_advantages_count_or_are_refused(algorithm):
    def flip(callback):
        callback.model.rollout_buffer.advantages *= -1

    if algorithm is QActorCritic:
        with pytest.raises(ValueError, match="learns from rewards alone"):
            quick(algorithm).learn(30, Events(at_rollout_end=flip))
    else:
        flipped = quick(algorithm).learn(30, Events(at_rollout_end=flip))
        assert not torch.equal(weights(flipped), weights(quick(algorithm).learn(30)))


@each(DISTINCT)
def test_a_callback_that_only_watches_leaves_the_run_alone(algorithm):
    assert torch.equal(weights(quick(algorithm).learn(30, Events())), weights(quick(algorithm).learn(30)))


@each(DISTINCT)
def test_a_learning_rate_set_by_a_callback_takes_effect(algorithm):
    model = quick(algorithm).learn(30, Calling(lambda model: setattr(model, "learning_rate", 0.0123)))
    assert logged(model, "train/learning_rate") == 0.0123
    assert {optimizer.param_groups[0]["lr"] for optimizer in model._learner.optimizers} == {0.0123}


@each(DQNS)
def test_a_final_epsilon_set_by_a_callback_takes_effect(algorithm):
    model = quick(algorithm, exploration_fraction=0.1)
    assert model.learn(30, Calling(lambda model: setattr(model, "exploration_final_eps", 0.7))).exploration_rate == 0.7


@each(DISTINCT)
def test_set_env_in_the_middle_of_a_rollout_takes_effect_at_the_next_step(algorithm):
    first, second = (RandomEnv(action_space=action_space_for(algorithm)) for _ in range(2))
    model = quick(algorithm, first)
    model.learn(30, Calling(lambda model: model.set_env(second) if model.num_timesteps == 11 else None))
    assert (len(first.actions), len(second.actions)) == (11, model.num_timesteps - 11)


@each(DISTINCT)
def test_an_endless_run_ends_when_a_callback_says_so(algorithm):
    model = quick(algorithm, compile=False).learn(math.inf, stop_at(30))
    assert model.num_timesteps == 30 and model._n_updates > 0


@each(DISTINCT)
@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_sb3s_stopping_callbacks_and_events(algorithm):
    def evaluation(**children):
        return callbacks.EvalCallback(VecMonitor(vec_env(algorithm)), eval_freq=10, n_eval_episodes=1, **children)

    good_enough = evaluation(callback_on_new_best=callbacks.StopTrainingOnRewardThreshold(-1e9))
    assert quick(algorithm).learn(1000, good_enough).num_timesteps == 10
    assert quick(algorithm).learn(1000, callbacks.StopTrainingOnMaxEpisodes(3)).num_timesteps == 21
    assert quick(algorithm).learn(1000, callbacks.EveryNTimesteps(9, Calling(lambda _: False))).num_timesteps == 9
    assert quick(algorithm).learn(1000, lambda names, _: names["self"].num_timesteps < 5).num_timesteps == 5


@each(DISTINCT)
def test_tensorboard_gets_our_curves_and_a_callbacks_own_records(algorithm, tmp_path):
    def record(callback):
        callback.logger.record("mine/number", 1.5)
        callback.logger.record("mine/image", Image(np.zeros((3, 4, 4)), "CHW"), exclude=("stdout", "log", "csv"))
        callback.logger.record("hparams", HParam({"gamma": callback.model.gamma}, {"mine/number": 0}), exclude="stdout")

    model = quick(algorithm, VecMonitor(vec_env(algorithm)), tensorboard_log=str(tmp_path))
    model._custom_logger = False
    model.learn(40, Events(record), log_interval=1, tb_log_name="first")
    model.learn(40, log_interval=1, tb_log_name="first", reset_num_timesteps=False)
    (run,) = tmp_path.iterdir()
    files = [EventAccumulator(str(file)).Reload() for file in run.iterdir()]
    events, later = sorted(files, key=lambda file: file.Scalars("time/fps")[0].step)
    assert {"mine/number", "rollout/ep_rew_mean", "train/learning_rate", "time/fps"} <= set(events.Tags()["scalars"])
    assert events.Tags()["images"] == ["mine/image"]
    assert run.name == "first_1" and later.Scalars("time/fps")[-1].step > 60


@each(DISTINCT)
def test_a_monitor_file_and_a_csv_log_fill_during_training(algorithm, tmp_path):
    model = quick(algorithm, Monitor(CountingEnv(action_space_for(algorithm)), str(tmp_path)))
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(40, log_interval=1)
    assert load_results(str(tmp_path))["r"].tolist() == [5] * 8
    assert "rollout/ep_rew_mean" in (tmp_path / "progress.csv").read_text()


def test_the_action_in_locals_converts_to_an_int():
    for algorithm in (ModularDQN, *ON_POLICY):
        env, seen = RandomEnv(), []
        quick(algorithm, env).learn(20, Events(lambda event, seen=seen: seen.append(int(event.locals["actions"][0]))))
        assert seen == env.actions


@each(ON_POLICY)
def test_a_callback_may_iterate_over_the_rollout_buffer(algorithm):
    def run(callback):
        return weights(quick(algorithm, vec_env(algorithm, 2)).learn(40, callback))

    assert torch.equal(run(Events(at_rollout_end=lambda event: list(event.model.rollout_buffer.get(4)))), run(Events()))


def test_a_callback_may_set_train_freq_to_a_number_but_not_resize_the_buffer():
    model = quick(ModularDQN).learn(40, Calling(lambda model: setattr(model, "train_freq", 12)))
    assert model._n_updates == 3
    with pytest.raises(ValueError, match="buffer_size cannot change"):
        model.learn(40, Calling(lambda model: setattr(model, "buffer_size", 12)))
