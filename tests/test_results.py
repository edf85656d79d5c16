"""The published results are those of the committed studies, and the studies ran the shipped settings."""

import gymnasium
import numpy as np
import pytest
import yaml

from benchmarks import courier, results
from benchmarks.markdown import with_tables
from benchmarks.suite import contenders, scoring
from sb3_ext.compare.study_yaml import read_study
from sb3_ext.compare.values import plain_settings
from sb3_ext.zoo.registry import ALGORITHMS, hyperparams_file

STUDIES = results.studies()


@pytest.mark.parametrize("page", results.PAGES, ids=lambda page: page.name)
def test_the_tables_are_up_to_date(page):
    text = page.read_text()
    assert "<!-- " in text and text == with_tables(text, results.tables())


@pytest.mark.parametrize("name", sorted(STUDIES))
def test_a_study_holds_every_run_of_its_file_at_the_shipped_settings(name):
    study, record = read_study(results.STUDIES / f"{name}.yml"), STUDIES[name]
    assert len(record.curves) == len(study.variants) * len(study.envs) * study.seeds
    for variant in study.variants:
        for env in study.envs if variant.algo in ALGORITHMS else ():
            entries = yaml.safe_load(hyperparams_file(variant.algo).read_text())
            shipped = plain_settings(name, entries.get(env, entries["default"])) | study.params | variant.params
            assert shipped.pop("n_timesteps") == record.tasks[env].timesteps or env not in entries
            assert record.entries[variant.label, env].hyperparams == shipped


@pytest.mark.parametrize("name", ["Courier-v0", "CourierContinuous-v0"])
@pytest.mark.parametrize("destination", ["depot", "parcel"])
def test_a_courier_reaches_the_threshold_only_by_delivering(name, destination):
    env, total = gymnasium.make(name), 0
    for seed in range(100):
        (state, _), done = env.reset(seed=seed), False
        while not done:
            way = state[destination if state["carrying"] else "parcel"] - state["courier"]
            action = (
                np.clip(way / courier.SPEED, -1, 1) if "Continuous" in name else np.argmax(courier.DIRECTIONS @ way)
            )
            state, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
    assert (total / 100 >= env.spec.reward_threshold) == (destination == "depot")


@pytest.mark.parametrize("name", scoring.TASKS)
def test_a_suite_task_keeps_to_its_spaces_and_its_good_policy_beats_the_random_one(name):
    def good(task, observation):
        action = np.array(task.good_action(), task.action_space.dtype)
        assert task.action_space.contains(action) and task.observation_space.contains(observation)
        return action

    assert scoring.mean_return(name, good) > scoring.references(name)[0]


def test_the_suites_results_hold_every_run_once():
    runs = [(row["contender"], row["task"], row["seed"]) for row in contenders.read(contenders.RESULTS)]
    assert sorted(runs) == sorted(contenders.runs(contenders.CONTENDERS, contenders.SEEDS))
