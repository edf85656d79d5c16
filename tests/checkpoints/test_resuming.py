import errno
import random
import signal
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformReward
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_ext import REINFORCE, DoubleDQN, ModularDQN, PPOPenalty, PrioritizedTD3, QActorCritic, Rainbow
from tests.helpers import (
    ALL,
    DISTINCT,
    OFF_POLICY,
    Calling,
    CountingEnv,
    all_transitions,
    each,
    logged,
    quick,
    record_updates,
    stop_at,
    vec_env,
    weights,
)


def ctrl_c_at(step):
    return Calling(lambda model: signal.raise_signal(signal.SIGINT) if model.num_timesteps == step else None)


def interrupted(model, steps, at):
    with pytest.raises(KeyboardInterrupt):
        model.learn(steps, ctrl_c_at(at))
    return model


def checkpoints(folder):
    return sorted(path.name for path in folder.glob("checkpoint_*"))


def counting_from(episode, **kwargs):
    env = CountingEnv(**kwargs)
    env.episode = episode
    return env


class Repeating(CountingEnv):
    """Every episode is the same, so a run that is cut between two can go on exactly as if it had not been."""

    def reset(self, *, seed=None, options=None):
        self.episode = 0
        return super().reset()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(np.sum(action)) - self.age / 3, *rest


@each(ALL)
def test_a_run_resumed_between_episodes_ends_with_the_same_weights(algorithm, tmp_path):
    # Resuming draws one number to seed the envs, so the unbroken run draws it too.
    def draw_a_seed(model):
        if model.num_timesteps == 35:
            model._rng.integers(2**31)

    def make(**kwargs):
        bounded = {"v_min": -300, "v_max": 300} if issubclass(algorithm, ModularDQN) else {}
        return quick(
            algorithm, vec_env(algorithm, 1, Repeating), learning_rate=lambda left: 0.01 * left, **bounded, **kwargs
        )

    unbroken = make().learn(80, Calling(draw_a_seed))
    interrupted(make(checkpoint_dir=tmp_path), 80, at=35)
    steps = []
    resumed = make(checkpoint_dir=tmp_path).learn(80, Calling(lambda model: steps.append(model.num_timesteps)))
    assert steps == list(range(36, 81))
    assert resumed._n_updates == unbroken._n_updates
    assert torch.equal(weights(resumed), weights(unbroken))


@each(DISTINCT)
def test_resuming_restores_statistics_replay_and_global_random_state(algorithm, tmp_path):
    def make():
        return quick(algorithm, VecNormalize(vec_env(algorithm, 2)), checkpoint_dir=tmp_path)

    first = make().learn(60)
    expected = random.random(), np.random.rand(), torch.rand(1)
    again = make().learn(60, Calling(lambda _: pytest.fail("A finished run was trained again.")))
    assert (random.random(), np.random.rand(), torch.rand(1)) == expected
    assert torch.equal(weights(again), weights(first))
    assert (again.num_timesteps, again.env.ret_rms.var) == (first.num_timesteps, first.env.ret_rms.var)
    np.testing.assert_array_equal(again.env.obs_rms.mean, first.env.obs_rms.mean)
    if algorithm in OFF_POLICY:
        torch.testing.assert_close(all_transitions(again), all_transitions(first))


def test_epsilon_and_beta_carry_on(tmp_path):
    def make():
        return quick(
            ModularDQN,
            prioritized=True,
            priority_beta=0.4,
            exploration_fraction=1,
            exploration_final_eps=0,
            checkpoint_dir=tmp_path,
        )

    interrupted(make(), 100, at=60)
    resumed = make().learn(100, stop_at(65))
    assert resumed.exploration_rate == pytest.approx(0.35)
    assert logged(resumed, "train/priority_beta") == pytest.approx(0.4 + 0.6 * 0.64)


@each([PPOPenalty, QActorCritic])
def test_an_unfinished_rollout_is_kept_and_bootstraps_at_the_cut(algorithm, tmp_path):
    def make(episode):
        return quick(algorithm, counting_from(episode, length=50), checkpoint_dir=tmp_path)

    interrupted(make(0), 16, at=11)
    rollout = make(6).learn(16).rollout
    assert rollout.buffer.observations[:, 0].tolist() == [[1, 8], [1, 9], [1, 10], *([7, step] for step in range(5))]
    assert np.ravel(rollout.dones).tolist() == [False, False, True] + [False] * 5
    assert [(cutoff.step, cutoff.last_observation.tolist()) for cutoff in rollout.cutoffs] == [(2, [1, 11])]


def test_reinforce_drops_only_the_episode_in_progress(tmp_path):
    def make(episode):
        return quick(REINFORCE, counting_from(episode), checkpoint_dir=tmp_path)

    interrupted(make(0), 10, at=7)
    model = make(6)
    updates = record_updates(model)
    model.learn(10)
    assert updates[0][0][:, 0].tolist() == [1] * 5 + [7] * 5


def test_sigterm_writes_a_checkpoint_and_then_reaches_the_programs_handler(tmp_path):
    seen = []
    previous = signal.signal(signal.SIGTERM, handler := lambda *_: seen.append(checkpoints(tmp_path)))
    try:
        terminate = Calling(lambda model: signal.raise_signal(signal.SIGTERM) if model.num_timesteps == 13 else None)
        quick(DoubleDQN, checkpoint_dir=tmp_path).learn(20, terminate)
        assert seen == [["checkpoint_1_13_steps.zip"]] and signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous)


def test_the_same_model_resumes_after_ctrl_c(tmp_path):
    model = interrupted(quick(Rainbow, checkpoint_dir=tmp_path), 40, at=22)
    assert model.learn(40).replay_buffer.size() == 40


def test_a_script_that_learns_in_several_calls_resumes_in_the_right_one(tmp_path):
    def script(callback):
        model = quick(DoubleDQN, checkpoint_dir=tmp_path)
        for _ in range(3):
            model.learn(20, callback, reset_num_timesteps=False)
        return model

    with pytest.raises(KeyboardInterrupt):
        script(ctrl_c_at(30))
    steps = []
    assert script(Calling(lambda model: steps.append(model.num_timesteps))).replay_buffer.size() == 60
    assert steps == list(range(31, 61))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gamma": 0.5}, "gamma was 0.99 and is now 0.5"),
        ({"learning_rate": lambda left: 1e-3 * left}, "learning_rate"),
        ({"policy_kwargs": {"net_arch": [9]}}, "policy_kwargs.net_arch.0 was 8 and is now 9"),
        ({"seed": 7}, r"seed was 0 and is now 7.*--seed 0"),
        ({"env": "CartPole-v0"}, 'env was "CartPole-v1" and is now "CartPole-v0"'),
        ({"algorithm": ModularDQN, "double": True}, 'algorithm was "DoubleDQN"'),
        ({"steps": 40}, "total_timesteps was 20 and is now 40"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_another_runs_checkpoint_is_refused_by_name(changes, message, tmp_path):
    def run(algorithm=DoubleDQN, env="CartPole-v1", steps=20, **settings):
        quick(algorithm, env, checkpoint_dir=tmp_path, **settings).learn(steps)

    run()
    before = checkpoints(tmp_path)
    with pytest.raises(ValueError, match=message):
        run(**changes)
    assert checkpoints(tmp_path) == before


def test_verbosity_log_paths_and_the_interval_are_not_settings(tmp_path):
    interrupted(quick(DoubleDQN, checkpoint_dir=tmp_path), 40, at=22)
    changes = {"verbose": 1, "tensorboard_log": str(tmp_path / "logs"), "checkpoint_interval": 7, "device": "auto"}
    assert quick(DoubleDQN, checkpoint_dir=tmp_path, **changes).learn(40).replay_buffer.size() == 40


def test_a_folder_in_use_is_refused(tmp_path):
    def intrude(_):
        with pytest.raises(ValueError, match="in use by a run"):
            quick(DoubleDQN, checkpoint_dir=tmp_path).learn(20)
        return False

    assert quick(DoubleDQN, checkpoint_dir=tmp_path).learn(20, Calling(intrude)).num_timesteps == 1


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    def make():
        return quick(DoubleDQN, checkpoint_dir=tmp_path, checkpoint_interval=12)

    make().learn(100, stop_at(42))
    assert checkpoints(tmp_path) == ["checkpoint_3_36_steps.zip", "checkpoint_4_42_steps.zip"]
    (tmp_path / "checkpoint_4_42_steps.zip").write_bytes(b"PK")
    with pytest.warns(UserWarning, match="damaged"):
        assert make().learn(100, stop_at(0)).num_timesteps == 37
    assert checkpoints(tmp_path) == ["checkpoint_3_36_steps.zip", "checkpoint_5_37_steps.zip"]
    for name in checkpoints(tmp_path):
        (tmp_path / name).write_bytes(b"")
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="No checkpoint .* is whole"):
        make().learn(100)


def test_a_full_disk_costs_neither_the_run_nor_the_last_checkpoint(tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fill = Calling(lambda model: monkeypatch.setattr("os.fsync", no_space) if model.num_timesteps == 15 else None)
    with pytest.warns(UserWarning, match="No space left"):
        model = quick(DoubleDQN, checkpoint_dir=tmp_path, checkpoint_interval=12).learn(60, fill)
    assert model.num_timesteps == 60
    assert sorted(path.name for path in tmp_path.iterdir() if path.name not in (".lock", "journal.zip")) == [
        "checkpoint_1_12_steps.zip"
    ]
    assert DoubleDQN.load(tmp_path / "checkpoint_1_12_steps").num_timesteps == 12


def test_a_loaded_model_does_not_inherit_the_folder(tmp_path):
    quick(DoubleDQN, checkpoint_dir=tmp_path).learn(20).save(tmp_path / "model")
    assert DoubleDQN.load(tmp_path / "model").checkpoint_dir is None


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_her_resumes(tmp_path):
    def make():
        her = {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": {"copy_info_dict": True}}
        return quick(DoubleDQN, BitFlippingEnv(4, max_steps=4), "MultiInputPolicy", checkpoint_dir=tmp_path, **her)

    first = interrupted(make(), 40, at=22)
    resumed = make().learn(40)
    assert resumed.replay_buffer.size() == 40
    np.testing.assert_array_equal(resumed.replay_buffer.actions[:22], first.replay_buffer.actions[:22])


class Scale(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: {"env": Scale(CountingEnv(), x)}, "Scale.factor was 1 and is now 2"),
        (lambda x: {"env": CountingEnv(length=x)}, "env.length was 1 and is now 2"),
        (lambda x: {"env": TransformReward(CountingEnv(), lambda r: r * x)}, "func.x was 1"),
        (lambda x: {"env": TransformReward(CountingEnv(), [lambda r: r, lambda r: -r][x - 1])}, "func.code"),
        (lambda x: {"env": gymnasium.make("CartPole-v1", max_episode_steps=x)}, "max_episode_steps was 1"),
        (lambda x: {"env": gymnasium.make("FrozenLake-v1", is_slippery=x == 1)}, "env.is_slippery was true"),
        (lambda x: {"env": VecNormalize(vec_env(DoubleDQN), clip_obs=x)}, "clip_obs was 1"),
        (lambda x: {"env": [lambda env: env, VecNormalize][x - 1](vec_env(DoubleDQN))}, 'is now "VecNormalize"'),
        (lambda x: {"policy_kwargs": {"activation_fn": partial(torch.nn.ELU, alpha=x)}}, "activation_fn.alpha was 1"),
    ],
)
def test_wrappers_and_arguments_tell_runs_apart(make, message, tmp_path):
    for _ in range(2):
        quick(DoubleDQN, checkpoint_dir=tmp_path, **make(1)).learn(12)
    with pytest.raises(ValueError, match=message):
        quick(DoubleDQN, checkpoint_dir=tmp_path, **make(2)).learn(12)


def test_starting_weights_tell_runs_apart(tmp_path):
    def run(name):
        DoubleDQN.load(tmp_path / name, CountingEnv(), checkpoint_dir=tmp_path / "run").learn(12)

    model = quick(DoubleDQN, CountingEnv())
    model.save(tmp_path / "a"), model.learn(20).save(tmp_path / "b")
    run("a"), run("a")
    with pytest.raises(ValueError, match="starting weights"):
        run("b")


def test_subprocess_envs_with_lambdas_are_described_and_their_death_leaves_a_checkpoint(tmp_path):
    def make(kind):
        env = kind([lambda: TransformReward(gymnasium.make("CartPole-v1"), lambda r: r / 10)])
        return quick(DoubleDQN, env, checkpoint_dir=tmp_path)

    def kill_the_worker(model):
        if model.num_timesteps == 13:
            model.env.processes[0].kill(), model.env.processes[0].join()

    with pytest.raises((EOFError, ConnectionError)):
        make(partial(SubprocVecEnv, start_method="fork")).learn(20, Calling(kill_the_worker))
    assert make(DummyVecEnv).learn(20, stop_at(0)).num_timesteps == 14


def test_a_rerun_script_sees_each_earlier_call_as_it_ended(tmp_path):
    def script():
        noise = NormalActionNoise(np.zeros(2), np.ones(2))
        model = quick(PrioritizedTD3, vec_env(PrioritizedTD3, 2), action_noise=noise, checkpoint_dir=tmp_path)
        model.notes = (tmp_path / "notes").open("w")
        halve_gamma = Calling(lambda model: setattr(model, "gamma", 0.5))
        with model.notes:
            return [
                (weights(model.learn(16, halve_gamma, reset_num_timesteps=False)), model.num_timesteps)
                for _ in range(3)
            ]

    torch.testing.assert_close(script(), script(), atol=0, rtol=0)


def test_evaluations_carry_on_and_a_worse_model_does_not_replace_the_best(tmp_path):
    def run(reward, *others):
        env = TransformReward(CountingEnv(), lambda _: reward)
        evaluation = EvalCallback(env, eval_freq=10, best_model_save_path=tmp_path, log_path=tmp_path, warn=False)
        quick(DoubleDQN, CountingEnv(), checkpoint_dir=tmp_path / "run").learn(40, [evaluation, *others])

    run(9, stop_at(25)), run(1)
    assert DoubleDQN.load(tmp_path / "best_model").num_timesteps == 10
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [10, 20, 30, 40]


def test_a_run_that_has_met_its_goal_is_finished(tmp_path):
    for _ in range(2):
        model = quick(DoubleDQN, CountingEnv(), checkpoint_dir=tmp_path).learn(100, StopTrainingOnMaxEpisodes(3))
        assert model.num_timesteps == 15


def test_a_resumed_run_logs_to_its_own_tensorboard_folder(tmp_path):
    pytest.importorskip("tensorboard")

    def run(seed, callback=None):
        model = DoubleDQN(
            "MlpPolicy", CountingEnv(), seed=seed, tensorboard_log=tmp_path, checkpoint_dir=tmp_path / str(seed)
        )
        return model.learn(20, callback).logger.dir

    assert run(0, stop_at(5)) != run(1) and run(0) == str(tmp_path / "DoubleDQN_1")


def test_an_interval_without_a_folder_is_refused():
    with pytest.raises(ValueError, match="no effect without checkpoint_dir"):
        quick(DoubleDQN, checkpoint_interval=10)
