"""RL Zoo's own commands, for every name."""

import argparse
import runpy
import shutil
import signal
import sys
from pathlib import Path

import gymnasium
import numpy as np
import optuna
import pytest
import yaml
from moviepy import VideoFileClip
from rl_zoo3 import ALGOS, exp_manager, hyperparams_opt, utils
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import load_results

import sb3_ext
from sb3_ext import cli
from sb3_ext.zoo.registry import ALGORITHMS, hyperparams_file
from tests.helpers import CONTINUOUS, OFF_POLICY

pytestmark = pytest.mark.filterwarnings("ignore")
each_name = pytest.mark.parametrize("name", ALGORITHMS)


@pytest.fixture
def zoo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["sb3-ext", *map(str, arguments)])
        cli.main()
        return "".join(capsys.readouterr())

    return command


def env_of(name):
    return "Pendulum-v1" if ALGORITHMS[name][0] in CONTINUOUS else "CartPole-v1"


def short(name, *params):
    algorithm = ALGORITHMS[name][0]
    if algorithm in OFF_POLICY:
        params += "learning_starts:20", "train_freq:20", "gradient_steps:1"
    if algorithm is sb3_ext.PPOPenalty:
        params += "n_steps:32", "n_epochs:1"
    return ["--algo", name, "--env", env_of(name), "-n", 64, "--device", "cpu", "-params", "n_envs:1", *params]


@each_name
def test_train_enjoy_and_carry_on(name, zoo, tmp_path):
    algorithm, env = ALGORITHMS[name][0], env_of(name)
    evaluation = "--eval-freq", 30, "--eval-episodes", 1
    assert str(hyperparams_file(name)) in zoo(
        "train", *short(name, "gamma:0.9"), *evaluation, "--save-replay-buffer", "--progress"
    )
    saved = tmp_path / "logs" / name / f"{env}_1" / f"{env}.zip"
    first = algorithm.load(saved)
    assert first.gamma == 0.9 and first._n_updates > 0
    enjoy = "enjoy", "--algo", name, "--env", env, "-f", "logs", "--no-render", "-n", 200 if "Pendulum" in env else 500
    assert "Mean reward" in zoo(*enjoy) and "Mean reward" in zoo(*enjoy, "--load-best")

    output = zoo("train", *short(name), "-i", saved, "--eval-freq", -1)
    assert ("Loading replay buffer" in output) == (algorithm in OFF_POLICY)
    assert algorithm.load(tmp_path / "logs" / name / f"{env}_2" / env)._n_updates > first._n_updates


@each_name
def test_optimize(name, zoo, tmp_path):
    study = "--storage", tmp_path / "study.log", "--study-name", "test", "--seed", 0
    zoo("train", *short(name), *study, "-optimize", "--n-trials", 1, "--eval-episodes", 1, "--no-optim-plots")
    (report,) = tmp_path.glob(f"logs/{name}/report_*.csv")
    assert "COMPLETE" in report.read_text()


@each_name
def test_a_stored_trial_converts_to_what_was_sampled(name):
    sb3_ext.register()
    trial = optuna.create_study().ask()
    sampled = hyperparams_opt.HYPERPARAMS_SAMPLER[name](trial, 1, 1, {})
    assert hyperparams_opt.HYPERPARAMS_CONVERTER[name](trial.params) == sampled


@each_name
def test_the_default_entry_is_the_classs_defaults_and_no_entry_needs_a_second_file(name):
    entries = yaml.safe_load(hyperparams_file(name).read_text())
    assert entries["default"].keys() == {"policy", "n_timesteps"}
    assert not any("normalize" in entry for entry in entries.values())


@each_name
def test_every_shipped_entry_is_accepted(name):
    sb3_ext.register()
    algorithm, entries = ALGORITHMS[name][0], yaml.safe_load(hyperparams_file(name).read_text())
    zoo_keys = {"policy", "n_timesteps", "n_envs", "normalize", "env_wrapper", "frame_stack", "noise_type", "noise_std"}
    for env_id, entry in entries.items():
        assert entry["n_timesteps"] > 0
        if isinstance(entry.get("policy_kwargs"), str):
            entry["policy_kwargs"] = eval(entry["policy_kwargs"], vars(exp_manager))
        env = gymnasium.make(env_id) if env_id.startswith("MinAtar") else env_of(name)
        algorithm("MlpPolicy", env, **{key: value for key, value in entry.items() if key not in zoo_keys})


@each_name
def test_the_default_entry_takes_dict_observations(name, zoo, tmp_path):
    algorithm = ALGORITHMS[name][0]
    env = "CourierContinuous-v0" if algorithm in CONTINUOUS else "Courier-v0"
    zoo("train", *short(name), "--env", env, "--gym-packages", "benchmarks.courier", "--eval-freq", -1)
    model = algorithm.load(tmp_path / "logs" / name / f"{env}_1" / f"{env}.zip")
    assert model.policy_class is algorithm.policy_aliases["MultiInputPolicy"] and model._n_updates > 0


@pytest.mark.parametrize(
    ("name", "env", "sooner"),
    [("modular_dqn", "MinAtar/Breakout-v1", "learning_starts:100"), ("ppo_penalty", "Hopper-v5", "n_steps:16")],
)
def test_the_entries_for_optional_envs_train_and_play(name, env, sooner, zoo, tmp_path):
    output = zoo("train", "--algo", name, "--env", env, "-n", 256, "--eval-freq", -1, "-params", sooner)
    assert ("Using 'default' hyperparameters" in output) == (env == "Hopper-v5")
    assert ALGORITHMS[name][0].load(next(tmp_path.rglob("*.zip")))._n_updates > 0
    assert "Mean reward" in zoo("enjoy", "--algo", name, "--env", env, "-f", "logs", "--no-render", "-n", 1000)


def test_record_video_and_the_plots(zoo, tmp_path):
    for _ in range(2):  # The Zoo's plot_from_file cannot take a single run.
        zoo("train", *short("rainbow"), "-n", 300, "--eval-freq", 100, "--eval-episodes", 2)
    zoo(
        "record_video",
        "--algo",
        "rainbow",
        "--env",
        "CartPole-v1",
        "-f",
        "logs",
        "-n",
        10,
        "-o",
        "videos",
        "--no-render",
    )
    assert next(tmp_path.glob("videos/*.mp4")).stat().st_size > 1000
    zoo("plot_train", "-a", "rainbow", "-e", "CartPole-v1", "-f", "logs", "-w", 2)
    assert "RAINBOW" in zoo(
        "all_plots", "-a", "rainbow", "-e", "CartPole-v1", "-f", "logs", "-o", "results", "--no-display"
    )
    assert "RAINBOW" in zoo("plot_from_file", "-i", "results.pkl")


def test_beta_carries_on_through_dash_i(zoo):
    fixed = "kl_target:1e3", "initial_kl_coef:1.0"
    zoo("train", *short("ppo_penalty", *fixed))
    zoo("train", *short("ppo_penalty", *fixed), "-i", "logs/ppo_penalty/CartPole-v1_1/CartPole-v1.zip")
    assert sb3_ext.PPOPenalty.load("logs/ppo_penalty/CartPole-v1_2/CartPole-v1").kl_coef == 1 / 16


class CtrlC(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == 45:
            signal.raise_signal(signal.SIGINT)
        return True


def test_the_same_command_resumes_and_another_seed_is_told_which_to_pass(zoo, monkeypatch):
    monkeypatch.setattr(sb3_ext, "CtrlC", CtrlC, raising=False)
    command = short("rainbow", "checkpoint_dir:'run'", "callback:'sb3_ext.CtrlC'", "learning_rate:'lin_1e-3'")
    command += ["--eval-freq", 30, "--eval-episodes", 1]
    zoo("train", *command, "--seed", 1)
    with pytest.raises(ValueError, match="--seed 1"):
        zoo("train", *command)
    assert "resuming at step 45" in zoo("train", *command, "--seed", 1)
    assert sb3_ext.Rainbow.load("logs/rainbow/CartPole-v1_1/CartPole-v1").num_timesteps == 80
    assert np.load("logs/rainbow/CartPole-v1_1/evaluations.npz")["timesteps"].tolist() == [30, 60]
    assert "finished at step 80" in zoo("train", *command, "--seed", 1, "--progress")
    assert "best_model" in zoo(
        "enjoy", *command[:4], "-f", "logs", "--no-render", "-n", 5, "--load-best", "--exp-id", 1
    )
    with pytest.raises(ValueError, match="does not go with -optimize"):
        zoo("train", *command, "-optimize")


def test_a_run_under_an_entry_of_the_first_release_is_given_the_settings_that_continue_it(zoo, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(Path(__file__).parents[1] / "released/format_1/zoo_paused.zip", "run/checkpoint_1_40_steps.zip")
    command = ["train", "--algo", "dueling_dqn", "--env", "CartPole-v1", "-n", 64, "--seed", 1, "--eval-freq", -1]
    command += ["-params", "checkpoint_dir:'run'", "policy_kwargs:dict(net_arch=[3])"]
    with pytest.raises(ValueError, match="pass -conf run/zoo_settings.yml"):
        zoo(*command)
    assert "resuming at step 40" in zoo(*command, "-conf", "run/zoo_settings.yml")
    assert "finished at step 64" in zoo(*command, "-conf", "run/zoo_settings.yml")


def test_a_given_config_wins_and_registering_again_changes_nothing(tmp_path):
    sb3_ext.register()
    patched = ExperimentManager.__init__
    sb3_ext.register()
    assert ExperimentManager.__init__ is patched
    assert ExperimentManager(None, "rainbow", "CartPole-v1", tmp_path, config="mine.yml").config == "mine.yml"
    assert "rl_zoo3" in ExperimentManager(None, "dqn", "CartPole-v1", tmp_path).config


def test_a_clone_of_the_zoo_keeps_its_own_algorithm(monkeypatch):
    monkeypatch.setitem(ALGOS, "double_dqn", DQN)
    sb3_ext.register()
    assert ALGOS["double_dqn"] is DQN


def test_a_clone_of_the_zoo_keeps_its_own_settings_file(tmp_path, monkeypatch):
    own = tmp_path / "hyperparams" / "rainbow.yml"
    own.parent.mkdir()
    own.touch()
    monkeypatch.setattr(exp_manager, "__file__", str(tmp_path / "rl_zoo3" / "exp_manager.py"))
    assert Path(ExperimentManager(None, "rainbow", "CartPole-v1", str(tmp_path)).config) == own


@each_name
def test_every_algorithm_for_discrete_actions_has_an_atari_entry(name):
    assert ("atari" in yaml.safe_load(hyperparams_file(name).read_text())) == (ALGORITHMS[name][0] not in CONTINUOUS)


@pytest.mark.parametrize("name", ["rainbow", "ppo_penalty"])
def test_evaluation_and_enjoy_pass_the_masks(name, zoo):
    env = "--env", "Masked-v0", "--gym-packages", "tests.compare.envs"
    assert "Eval num_timesteps=60" in zoo("train", *short(name), *env, "--eval-freq", 30, "--eval-episodes", 2)
    assert "Mean reward" in zoo("enjoy", "--algo", name, *env, "-f", "logs", "-n", 30, "--no-render")


@pytest.mark.parametrize("name", ["dueling_dqn", "ppo_penalty"])
@pytest.mark.parametrize("setting", ["True", "dict(vectorization_mode='sync')"])
def test_vector_envs(name, setting, zoo, tmp_path):
    zoo("train", *short(name, "n_envs:4", f"vector_env:{setting}"), "-n", 400, "--eval-freq", 200)
    episodes = load_results(str(tmp_path / "logs" / name / "CartPole-v1_1"))
    assert len(episodes) > 3 and (episodes.r == episodes.l).all()
    assert "Mean reward" in zoo("enjoy", "--algo", name, "--env", "CartPole-v1", "-f", "logs", "-n", 600, "--no-render")


def test_enjoy_scores_whole_games_by_raw_rewards(zoo):
    env = "--env", "Lives-v0", "--gym-packages", "tests.compare.envs"
    setting = "vector_env:dict(clip_rewards=True, end_at_lost_life=True)"
    zoo("train", *short("double_dqn", setting), *env, "--eval-freq", -1)
    assert "Mean reward: 12.00" in zoo("enjoy", "--algo", "double_dqn", *env, "-f", "logs", "-n", 30, "--no-render")


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_an_atari_step_is_four_frames(env, tmp_path):
    sb3_ext.register()
    manager = ExperimentManager(argparse.Namespace(), "rainbow", env, str(tmp_path), verbose=0)
    _, manager.env_wrapper, *_ = manager._preprocess_hyperparams(manager.read_hyperparameters()[0])
    for is_for_evaluation in (False, True):
        games = manager.create_envs(1, eval_env=is_for_evaluation, no_log=True)
        games.reset()
        first, second = (games.step(np.zeros(1, int))[3][0]["episode_frame_number"] for _ in range(2))
        assert second - first == 4


@pytest.mark.parametrize("render_mode", ["rgb_array", "human"])
def test_the_screen_of_ales_vector_env_shows_the_game_that_is_played(render_mode):
    sb3_ext.register()
    entry = yaml.safe_load(hyperparams_file("atari_cpu").read_text())["atari"]
    colour = {"img_height": 210, "img_width": 160, "grayscale": False, "max_num_frames_per_episode": 300}
    games = utils.create_test_env(
        "ALE/Breakout-v5", 2, seed=2**32 - 3, hyperparams=entry, env_kwargs=colour | {"render_mode": render_mode}
    )
    assert games.render_mode == render_mode
    screens = games.env if render_mode == "rgb_array" else games.env.env
    for _ in ("with the seed", "without one"):
        games.reset()
        for actions in np.random.default_rng(0).integers(4, size=(90 if render_mode == "rgb_array" else 3, 2)):
            assert np.array_equal(games.step(actions)[0][:, -1], screens.render())
    assert (games.render("human" if render_mode == "human" else None) is None) == (render_mode == "human")
    games.close()


@pytest.mark.slow
def test_the_atari_entry_for_a_cpu_trains_plays_and_records(zoo, tmp_path, monkeypatch):
    run = "--algo", "rainbow", "--env", "ALE/Breakout-v5"
    # An untrained agent may never serve, so only the clock is sure to end a game.
    sooner = "--env-kwargs", "max_num_frames_per_episode:400"
    sooner += "-params", "learning_starts:64", "buffer_size:999", "n_envs:4"
    zoo("train", *run, "-conf", "hyperparams/atari_cpu.yml", "-n", 100, "--eval-freq", -1, *sooner)
    assert "Atari Episode Score" in zoo("enjoy", *run, "-f", "logs", "-n", 120, "--no-render")
    monkeypatch.setattr(sys, "argv", ["record_video", *run, "-f", "logs", "-n", "20"])
    runpy.run_module("rl_zoo3.record_video", run_name="__main__")
    (video,) = tmp_path.glob("logs/**/*.mp4")
    assert VideoFileClip(video).size == [160, 210]


def test_the_atari_entry_for_a_cpu_names_the_ids_that_it_takes(zoo):
    with pytest.raises(ValueError, match="BreakoutNoFrameskip-v4 has none.*ALE/Pong-v5"):
        zoo("train", "--algo", "rainbow", "--env", "BreakoutNoFrameskip-v4", "-conf", "hyperparams/atari_cpu.yml")


def test_a_search_keeps_the_optimiser_settings_of_the_entry(zoo, monkeypatch):
    seen = []
    monkeypatch.setattr(sb3_ext.Rainbow, "learn", lambda model, *_, **__: seen.append(model.policy_kwargs))
    entry = "policy_kwargs:dict(optimizer_kwargs=dict(eps=0.125))"
    zoo("train", *short("rainbow", entry), "-optimize", "--n-trials", 1, "--no-optim-plots")
    assert seen[0]["optimizer_kwargs"] == {"eps": 0.125} and "net_arch" in seen[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(name for name in ALGORITHMS if ALGORITHMS[name][0] not in CONTINUOUS), "beyond"])
def test_every_atari_entry_starts(name, zoo, tmp_path):
    chosen = (
        ["--algo", "modular_dqn", "-conf", hyperparams_file("beyond_the_rainbow")]
        if name == "beyond"
        else ["--algo", name]
    )
    algorithm = ALGORITHMS[chosen[1]][0]
    sooner = ["learning_starts:8", "batch_size:2", "buffer_size:99"] if algorithm in OFF_POLICY else []
    sooner += {sb3_ext.PPOPenalty: ["n_steps:8"], sb3_ext.REINFORCE: ["n_episodes:1"]}.get(algorithm, [])
    game = "--env", "ALE/Pong-v5", "--env-kwargs", "max_num_frames_per_episode:150"
    zoo("train", *chosen, *game, "-n", 16, "--eval-freq", -1, "-params", "n_envs:1", *sooner)
    (saved,) = tmp_path.glob("logs/*/*/ALE-Pong-v5.zip")
    assert algorithm.load(saved)._n_updates > 0
