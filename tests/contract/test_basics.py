"""What an SB3 user may expect of every algorithm."""

import copy
import inspect
import io
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import sb3_ext
from tests.helpers import (
    ALL,
    DISTINCT,
    OFF_POLICY,
    Calling,
    NormalizingExtractor,
    RandomEnv,
    box,
    each,
    logged,
    quick,
    stop_at,
    vec_env,
    weights,
)

IMAGE = spaces.Box(0, 255, (36, 38, 1), np.uint8)
SMALL_IMAGE = spaces.Box(0, 255, (7, 7, 3), np.uint8)
OBSERVATIONS = {
    "vector": ("MlpPolicy", box(3)),
    "float64 matrix": ("MlpPolicy", spaces.Box(-1, 1, (2, 3), np.float64)),
    "discrete": ("MlpPolicy", spaces.Discrete(5)),
    "multi-discrete": ("MlpPolicy", spaces.MultiDiscrete([2, 5])),
    "multi-binary": ("MlpPolicy", spaces.MultiBinary(3)),
    "table of choices": ("MlpPolicy", spaces.MultiDiscrete([[2, 5], [3, 4], [6, 2]])),
    "tuple": ("MultiInputPolicy", spaces.Tuple([spaces.Discrete(5), box(3), IMAGE])),
    "small image": ("CnnPolicy", SMALL_IMAGE),
    "small image in a dict": ("MultiInputPolicy", spaces.Dict({"image": SMALL_IMAGE, "index": spaces.Discrete(4)})),
    "image": ("CnnPolicy", IMAGE),
    "dict": ("MultiInputPolicy", spaces.Dict({"vector": box(3), "index": spaces.Discrete(5), "image": IMAGE})),
}


def test_every_public_algorithm_is_under_contract():
    public = [getattr(sb3_ext, name) for name in sb3_ext.__all__]
    assert {item for item in public if inspect.isclass(item) and issubclass(item, BaseAlgorithm)} == set(ALL)


@each(ALL)
def test_at_most_four_of_our_classes_stand_in_a_chain_of_bases(algorithm):
    assert len([kind for kind in algorithm.__mro__ if kind.__module__.startswith("sb3_ext")]) <= 4


@each(ALL)
def test_signature_names_the_real_arguments(algorithm):
    assert {"learning_rate", "gamma", "compile", "checkpoint_dir", "checkpoint_interval"} <= set(
        inspect.signature(algorithm).parameters
    )


@each(DISTINCT)
@pytest.mark.parametrize("kind", ["vector", "discrete", "image", "dict"])
def test_the_auto_policy_follows_the_observations(algorithm, kind):
    policy, space = OBSERVATIONS[kind]
    model = quick(algorithm, vec_env(algorithm, observation_space=space), "auto")
    assert model.policy_class is algorithm.policy_aliases[policy]


@each(DISTINCT)
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_learns_predicts_and_reloads_in_each_observation_space(algorithm, kind):
    policy, space = OBSERVATIONS[kind]
    model = quick(algorithm, vec_env(algorithm, 2, observation_space=space, truncates=True), policy)
    before = weights(model)
    assert model.learn(24) is model
    assert weights(model).isfinite().all() and not torch.equal(weights(model), before)

    file = io.BytesIO()
    model.save(file)
    loaded = algorithm.load(file, device=model.device)
    single, batch = space.sample(), model.env.reset()
    for observation, shape in ((single, ()), (batch, (2,))):
        action, state = loaded.predict(observation, deterministic=True)
        assert state is None and isinstance(action, np.ndarray)
        assert action.shape == shape + model.action_space.shape
        np.testing.assert_array_equal(action, model.predict(observation, deterministic=True)[0])
    assert model.action_space.contains(model.predict(single)[0])


@each(ALL)
def test_save_and_load_keep_weights_and_optimisers_and_go_on_learning(algorithm, tmp_path):
    model = quick(algorithm).learn(30)
    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model", vec_env(algorithm, 3), device=model.device)
    for name, state in model.get_parameters().items():
        torch.testing.assert_close(loaded.get_parameters()[name].get("state", {}), state.get("state", {}))
    assert torch.equal(weights(loaded), weights(model))
    loaded.learn(30, reset_num_timesteps=False)
    assert loaded.num_timesteps >= model.num_timesteps + 30
    assert not torch.equal(weights(loaded), weights(model))


@each(DISTINCT)
def test_policy_saves_and_predicts_on_its_own(algorithm, tmp_path):
    model = quick(algorithm).learn(20)
    model.policy.save(tmp_path / "policy.pt")
    policy = type(model.policy).load(tmp_path / "policy.pt", device="cpu")
    observations = np.stack([model.observation_space.sample() for _ in range(9)])
    expected = model.predict(observations, deterministic=True)[0]
    # The file has the values' scale multiplied into its weights, and SoftQLearning climbs Q by finite differences.
    rounding = 1e-4 if algorithm is sb3_ext.SoftQLearning else 1e-6
    np.testing.assert_allclose(policy.predict(observations, deterministic=True)[0], expected, atol=rounding)


@each(ALL)
def test_a_seed_fixes_the_run(algorithm):
    first, again, other = (weights(quick(algorithm, seed=seed).learn(30)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@each(DISTINCT)
def test_evaluating_loading_and_building_during_training_leave_the_run_alone(algorithm, tmp_path):
    def meddle(model):
        if model.num_timesteps % 10 == 0:
            model.predict(np.zeros(3, np.float32))
            model.save(tmp_path / "copy")
            algorithm.load(tmp_path / "copy").predict(np.zeros(3, np.float32))
            quick(algorithm, seed=9).learn(10)

    assert torch.equal(weights(quick(algorithm).learn(30, Calling(meddle))), weights(quick(algorithm).learn(30)))


@each(DISTINCT)
def test_load_leaves_the_global_generators_alone(algorithm, tmp_path):
    quick(algorithm).save(tmp_path / "model")

    def draws(between):
        random.seed(5), np.random.seed(5), torch.manual_seed(5)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draws(lambda: algorithm.load(tmp_path / "model")) == draws(lambda: None)


@each(ALL)
def test_callbacks_see_sb3s_events_and_locals(algorithm):
    class Recorder(BaseCallback):
        events = ""

        def _on_training_start(self):
            self.events += "<"

        def _on_rollout_start(self):
            self.events += "("

        def _on_step(self):
            assert {"actions", "new_obs", "rewards", "dones", "infos"} <= self.locals.keys()
            self.events += "."
            return True

        def _on_rollout_end(self):
            self.events += ")"

        def _on_training_end(self):
            self.events += ">"

    recorder = Recorder()
    model = quick(algorithm, vec_env(algorithm, 2)).learn(30, recorder)
    assert 30 <= model.num_timesteps == 2 * recorder.events.count(".")
    assert recorder.events.replace(".", "") == "<" + "()" * recorder.events.count("(") + ">"
    assert quick(algorithm).learn(100, stop_at(13)).num_timesteps == 13


@each(DISTINCT)
def test_sb3s_callbacks_work_under_vec_normalize(algorithm, tmp_path):
    model = quick(algorithm, VecNormalize(vec_env(algorithm, 2)))
    evaluation = EvalCallback(
        VecNormalize(vec_env(algorithm)), eval_freq=8, n_eval_episodes=1, best_model_save_path=tmp_path, warn=False
    )
    model.learn(40, [evaluation, CheckpointCallback(10, tmp_path, save_replay_buffer=True)], progress_bar=True)
    assert algorithm.load(tmp_path / "best_model").num_timesteps > 0
    assert algorithm.load(tmp_path / "rl_model_20_steps").num_timesteps == 20


@each(DISTINCT)
def test_frame_stacking_outside_vec_normalize_as_the_zoo_arranges_it(algorithm):
    model = quick(algorithm, VecFrameStack(VecNormalize(vec_env(algorithm, 2)), 3))
    before = weights(model)
    assert not torch.equal(weights(model.learn(40)), before)


@each(ALL)
def test_batch_norm_learns_only_in_updates(algorithm):
    model = quick(algorithm, policy_kwargs={"net_arch": [8], "features_extractor_class": NormalizingExtractor})

    def statistics():
        return torch.cat([value for name, value in model.policy.state_dict().items() if "running_mean" in name])

    model.learn(100, stop_at(6))
    assert not statistics().any()
    trained = model.learn(30) and statistics()
    assert trained.any()
    model.predict(np.ones((5, 3), np.float32))
    assert torch.equal(statistics(), trained)


@each(ALL)
def test_custom_optimiser_takes_the_steps(algorithm):
    class Counting(torch.optim.SGD):
        steps = 0

        def step(self):
            Counting.steps += 1
            super().step()

    model = quick(algorithm, policy_kwargs={"optimizer_class": Counting, "optimizer_kwargs": {"momentum": 0.9}})
    before = weights(model)
    assert not torch.equal(weights(model.learn(20)), before)
    assert Counting.steps > 0


@each(ALL)
def test_the_callers_dicts_are_left_alone(algorithm):
    arguments = {"policy_kwargs": {"net_arch": [8], "normalize_images": False, "features_extractor_kwargs": {}}}
    if algorithm in OFF_POLICY:
        arguments["replay_buffer_kwargs"] = {"handle_timeout_termination": True}
    original = copy.deepcopy(arguments)
    env = vec_env(algorithm, observation_space=spaces.Dict({"a": box(2)}))
    model = quick(algorithm, env, "MultiInputPolicy", **arguments).learn(12)
    assert arguments == original
    assert model.policy_kwargs.items() >= original["policy_kwargs"].items()


@each(ALL)
def test_schedules_never_see_negative_progress(algorithm):
    seen = []
    model = quick(algorithm, vec_env(algorithm, 3), learning_rate=lambda left: seen.append(left) or 1e-3 * left)
    model.learn(25)
    assert model.num_timesteps > 25
    assert min(seen) == 0 == logged(model, "train/learning_rate") and max(seen) == 1


@each([algorithm for algorithm in ALL if spaces.Discrete in algorithm.action_spaces])
def test_discrete_actions_may_start_anywhere(algorithm):
    env = RandomEnv(action_space=spaces.Discrete(3, start=-1))
    model = quick(algorithm, env).learn(60)
    assert set(map(int, env.actions)) == {-1, 0, 1}
    action, _ = model.predict(np.zeros(3, np.float32), deterministic=True)
    assert env.action_space.contains(action)
    assert model.policy.predict(np.zeros(3, np.float32), deterministic=True)[0] == action


@each(ALL)
def test_discrete_observations_that_start_elsewhere_are_refused(algorithm):
    with pytest.raises(ValueError, match=r"Discrete\(3, start=-1\) has a start other than 0"):
        quick(algorithm, vec_env(algorithm, observation_space=spaces.Discrete(3, start=-1)))


@each([algorithm for algorithm in ALL if spaces.Box in algorithm.action_spaces])
def test_box_actions_keep_their_shape_and_bounds(algorithm):
    space = spaces.Box(np.float32([[0, -5], [-2, 0.5], [0, 0]]), np.float32([[0.1, 9], [3, 7], [1, 1]]))
    env = RandomEnv(action_space=space)
    quick(algorithm, env).learn(30)
    assert np.std(env.actions, 0).min() > 0
    with pytest.raises(ValueError, match="finite bounds"):
        quick(algorithm, RandomEnv(action_space=box(2, bound=np.inf)))


@each(DISTINCT)
def test_a_deep_copy_trains_apart_from_its_original(algorithm):
    model = quick(algorithm).learn(20)
    before, twin = weights(model), copy.deepcopy(model)
    twin.learn(20)
    assert torch.equal(weights(model), before)
    assert torch.equal(weights(twin), weights(model.learn(20)))


@each(DISTINCT)
def test_learn_leaves_the_thread_count_as_found(algorithm):
    during = []
    torch.set_num_threads(2)
    try:
        quick(algorithm).learn(12, Calling(lambda _: during.append(torch.get_num_threads())))
        assert torch.get_num_threads() == 2 and set(during) == {1}
    finally:
        torch.set_num_threads(1)


@each(DISTINCT)
def test_predict_explains_a_gymnasium_reset_pair_and_a_wrong_shape(algorithm):
    model = quick(algorithm)
    with pytest.raises(ValueError, match="Pass the observation"):
        model.predict(RandomEnv().reset())
    with pytest.raises(ValueError, match="Unexpected observation shape"):
        model.predict(np.zeros(4, np.float32))


@each(ALL)
def test_training_agrees_with_the_cpu_and_its_file_loads_there(algorithm, tmp_path):
    on_cpu, model = quick(algorithm, device="cpu"), quick(algorithm)
    model.policy.load_state_dict(on_cpu.policy.state_dict())
    torch.testing.assert_close(weights(model.learn(20)), weights(on_cpu.learn(20)), atol=1e-3, rtol=1e-3)
    model.save(tmp_path / "model")
    assert torch.equal(weights(algorithm.load(tmp_path / "model", device="cpu")), weights(model))


def test_an_env_given_by_name_is_made():
    assert isinstance(sb3_ext.DuelingDQN("MlpPolicy", "CartPole-v1").learn(10).env, DummyVecEnv)


def test_a_subclass_may_mix_in_a_plain_class():
    class Tag:
        pass

    class Mine(Tag, sb3_ext.DoubleDQN):
        def describe(self):
            return "mine"

    assert quick(Mine).learn(20)._n_updates > 0


@each(DISTINCT)
@pytest.mark.parametrize("method", ["obs_to_tensor", "unscale_action", "_predict"])
def test_a_policy_method_that_would_be_bypassed_is_refused(algorithm, method):
    with pytest.raises(ValueError, match=f"overrides {method}"):
        quick(algorithm, policy=type("Mine", (algorithm.policy_aliases["MlpPolicy"],), {method: print}))
    model = quick(algorithm)
    setattr(model.policy, method, print)
    with pytest.raises(ValueError, match=f"overrides {method}"):
        model.learn(10)


def test_ppo_penalty_follows_its_buffers_lambda_and_refuses_a_clip_range():
    model = quick(sb3_ext.PPOPenalty)
    model.rollout_buffer.gae_lambda = 0.1
    assert torch.equal(weights(model.learn(16)), weights(quick(sb3_ext.PPOPenalty, gae_lambda=0.1).learn(16)))
    with pytest.raises(AttributeError, match="kl_target"):
        model.clip_range = 0.1


@pytest.mark.parametrize("seed", [None, 3])
def test_torchs_seed_decides_the_samples_of_a_loaded_model(seed, tmp_path):
    quick(sb3_ext.PPOPenalty, seed=seed).save(tmp_path / "model")

    def samples(before, after):
        torch.manual_seed(before)
        model = sb3_ext.PPOPenalty.load(tmp_path / "model")
        torch.manual_seed(after)
        return model.predict(np.zeros((30, 3), np.float32))[0].tolist()

    assert samples(1, 1) == samples(1, 1) != samples(1, 2)
