"""Where the libraries are known to leave the formulas. The step checks measure each one on the installed version."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Departure:
    name: str
    summary: str
    remedy: str


Allowed = frozenset[Departure]

UNDISCOUNTED_STATES = Departure(
    "no γᵗ weight",
    "Every step of an episode weighs the same, so the update is not the gradient of the discounted return.",
    "discount_gradient=True in REINFORCE; no setting elsewhere",
)
LAMBDA_RETURN = Departure("λ-return target", "The critic fits the λ-return, not r + γV′.", "gae_lambda=0")
NORMALISED_ADVANTAGE = Departure(
    "normalised advantages", "Advantages are centred and scaled within each batch.", "normalize_advantage=False"
)
GRADIENT_CLIPPING = Departure(
    "gradient clipping", "The gradient of the whole loss is shortened as one vector.", "max_grad_norm=float('inf')"
)
RMSPROP = Departure(
    "RMSprop",
    "Each weight's step is divided by the size of its recent gradients.",
    "policy_kwargs={'optimizer_class': torch.optim.SGD}",
)
VALUE_CLIPPING = Departure(
    "value clipping", "A value that has moved by more than clip_range_vf gets no gradient.", "clip_range_vf=None"
)
EARLY_STOP = Departure(
    "target_kl stops early",
    "target_kl is no penalty: the update is skipped once the sampled KL exceeds 1.5 × target_kl.",
    "target_kl=None; PPOPenalty has the penalty",
)
AVERAGED_KL = Departure(
    "KL averaged over dimensions",
    "For Box and MultiBinary actions of dimension d, the real trust region is d × target_kl.",
    "divide target_kl and cg_damping by d",
)
REVERSED_KL = Departure("reversed KL", "The line search tests KL(new‖old), not KL(old‖new).", "no setting")
DAMPING = Departure(
    "damping",
    "F + cg_damping·I replaces F, in the direction and in the step length.",
    "a smaller cg_damping shrinks it",
)
TRUNCATED_SOLVE = Departure(
    "truncated solve", "F⁻¹g is cut short after cg_max_steps iterations from a random start.", "a larger cg_max_steps"
)
NO_HALF = Departure(
    "no ½ in the critic loss",
    "The critic's gradient is twice the formula's.",
    "no setting; Adam, the default, cancels the factor",
)
HUBER = Departure("Huber loss", "The loss is ½δ² only while |δ| ≤ 1, and linear beyond.", "no setting")
TARGET_CLOCK = Departure(
    "target interval in env steps",
    "target_update_interval counts environment steps, not updates.",
    "multiply it by train_freq × n_envs / gradient_steps",
)
IGNORED_N_STEPS = Departure(
    "n_steps ignored", "With a custom replay_buffer_class, targets are one-step.", "replay_buffer_class=None"
)
TWIN_MINIMUM = Departure(
    "twin critics", "Target and actor use the smaller of two critics.", "policy_kwargs={'n_critics': 1}"
)
LOG_TEMPERATURE_LOSS = Departure(
    "temperature loss in log α",
    "It minimises log α·(H − H̄), not α·(H − H̄); the fixed point is the same.",
    "a numeric ent_coef",
)
NO_WINDOW_ENTROPY = Departure(
    "no entropy inside n-step returns",
    "The states between the first and the last of an n-step window earn no entropy, so Q is not the soft Q.",
    "n_steps=1",
)
TANH_EPSILON = Departure(
    "1e-6 in the tanh correction",
    "log(1 − a² + 1e-6) goes flat, so entropy no longer pulls a saturated action back.",
    "no setting",
)
IGNORED_TARGET_INTERVAL = Departure(
    "target interval ignored",
    "The count restarts in each train(), so with gradient_steps=1 the target moves at every update.",
    "make gradient_steps a multiple of target_update_interval",
)
