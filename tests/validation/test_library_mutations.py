"""The step checks notice a wrong update in SB3 and sb3-contrib, and say so when a known difference goes away."""

import pytest
from sb3_contrib import QRDQN, TRPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_ext.validation import Verdict, validate
from tests.validation.mutation import is_caught, mutated

GAE = RolloutBuffer.compute_returns_and_advantage
COLLECT = OnPolicyAlgorithm.collect_rollouts
NO_TERMINAL_MASK = ("(1 - replay_data.dones) * ", "")

MUTATIONS = {
    "A2C: γλ becomes λ": (GAE, "self.gamma * self.gae_lambda", "self.gae_lambda"),
    "A2C: no episode mask": (GAE, "next_non_terminal * last_gae_lam", "last_gae_lam"),
    "A2C: no time-limit bootstrap": (COLLECT, "self.gamma * terminal_value", "0"),
    "A2C: bootstrap at termination": (COLLECT, "infos[idx].get('TimeLimit.truncated', False)", "True"),
    "A2C: returns for advantages": (A2C.train, "rollout_data.advantages", "rollout_data.returns"),
    "A2C: Huber value loss": (A2C.train, "F.mse_loss", "2 * F.huber_loss"),
    "A2C: entropy sign": (A2C.train, "-th.mean(entropy)", "th.mean(entropy)"),
    "PPO: min becomes max": (PPO.train, "th.min", "th.max"),
    "PPO: swapped bounds": (PPO.train, "1 - clip_range, 1 + clip_range", "1 + clip_range, 1 - clip_range"),
    "PPO: no lower bound": (PPO.train, "1 - clip_range,", "None,"),
    "PPO: no upper bound": (PPO.train, "1 + clip_range", "None"),
    "PPO: no min": (PPO.train, "th.min(policy_loss_1, policy_loss_2)", "policy_loss_2"),
    "TRPO: 2δ becomes δ": (TRPO.train, "2 * self.target_kl", "self.target_kl"),
    "TRPO: one CG iteration": (TRPO.train, "self.cg_max_steps", "1"),
    "TRPO: no KL test": (TRPO.train, "kl_div < self.target_kl", "True"),
    "TRPO: no improvement test": (TRPO.train, "new_policy_objective > policy_objective", "True"),
    "DDPG: online actor in target": (TD3.train, "self.actor_target(", "self.actor("),
    "DDPG: actor sign": (TD3.train, "-self.critic.q1_forward", "self.critic.q1_forward"),
    "DDPG: unclipped noise": (DDPG.__init__, "target_noise_clip=0.0", "target_noise_clip=9.0"),
    "TD3: min becomes max": (TD3.train, "th.min", "th.max"),
    "TD3: no delay": (TD3.train, "self.policy_delay", "1"),
    "TD3: no noise clip": (TD3.train, ".clamp(-self.target_noise_clip, self.target_noise_clip)", ""),
    "TD3: no action clip": (TD3.train, ".clamp(-1, 1)", ""),
    "TD3: noise scale squared": (TD3.train, "self.target_policy_noise", "self.target_policy_noise ** 2"),
    "SAC: α² in target": (SAC.train, "ent_coef * next_log_prob", "ent_coef ** 2 * next_log_prob"),
    "SAC: no α in actor": (SAC.train, "ent_coef * log_prob", "log_prob"),
    "SAC: min becomes max in target": (SAC.train, "th.min(next_q_values", "th.max(next_q_values"),
    "SAC: min becomes max in actor": (SAC.train, "th.min(q_values_pi", "th.max(q_values_pi"),
    "SAC: online critic in target": (SAC.train, "self.critic_target(", "self.critic("),
    "SAC: no terminal mask": (SAC.train, *NO_TERMINAL_MASK),
    "SAC: target entropy sign": (SAC.train, "+ self.target_entropy", "- self.target_entropy"),
    "DQN: online network in target": (DQN.train, "self.q_net_target", "self.q_net"),
    "DQN: MSE": (DQN.train, "F.smooth_l1_loss", "F.mse_loss"),
    "DQN: no terminal mask": (DQN.train, *NO_TERMINAL_MASK),
    "DQN: a time limit terminates": (ReplayBuffer._get_samples, "self.timeouts[batch_inds, env_indices]", "0"),
    "DQN: n-step discount one too long": (NStepReplayBuffer._get_samples, "** mask.sum", "* self.gamma ** mask.sum"),
    "QRDQN: mean over quantiles": (QRDQN.train, "sum_over_quantiles=True", "sum_over_quantiles=False"),
    "QRDQN: argmin": (QRDQN.train, "argmax", "argmin"),
}

LINE_SEARCH_KL = "(distribution, old_distribution).mean()\n                if"
REPAIRS = {
    "TRPO: reversed KL": (TRPO.train, LINE_SEARCH_KL, "(old_distribution, distribution).mean()\n                if"),
    "TRPO: KL averaged over dimensions": (
        TRPO.train,
        *(LINE_SEARCH_KL, "(distribution, old_distribution).sum() / len(actions)\n                if"),
        *("old_distribution).mean()", "old_distribution).sum() / len(actions)"),
    ),
    "DQN: Huber loss": (DQN.train, "F.smooth_l1_loss", "0.5 * F.mse_loss"),
    "TD3: no ½ in the critic loss": (TD3.train, "critic_loss = sum", "critic_loss = 0.5 * sum"),
    "SAC: target interval ignored": (SAC.train, "gradient_step %", "(self._n_updates + gradient_step) %"),
}


@pytest.mark.parametrize("name", MUTATIONS)
@pytest.mark.slow
def test_mutation_is_caught(name):
    with mutated(*MUTATIONS[name]):
        assert is_caught(name.partition(":")[0])


@pytest.mark.parametrize("name", REPAIRS)
@pytest.mark.slow
def test_a_repaired_difference_is_reported_as_changed(name):
    subject, difference = name.split(": ")
    with mutated(*REPAIRS[name]):
        report = validate(subject)
    changed = [result for result in report.results if result.verdict is Verdict.CHANGED]
    assert {gone.name for result in changed for gone in result.differences if gone.size is None} == {difference}
    assert report.ok


def test_the_sampled_value_check_alone_catches_a_biased_target():
    with mutated(SAC.train, "ent_coef * next_log_prob", "0.5 * ent_coef * next_log_prob"):
        assert ("sac.v",) in [failure.formulas for failure in validate("SAC").failures]


def test_an_edit_that_changes_nothing_is_not_caught():
    with mutated(DQN.train, "self.q_net(", "1.0 * self.q_net("):
        assert not is_caught("DQN")
