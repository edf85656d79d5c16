"""n-step windows over a replay buffer's columns, which are all ``[rows, n_envs]``."""

import numpy as np

from sb3_ext.replay.kernels import kernel

# The columns that ``walk_windows`` returns.
TERMINATED, RETURNS, DISCOUNTS, WEIGHTS = range(4)


@kernel
def link_row(
    row: int, previous: int, dones: np.ndarray, timeouts: np.ndarray, continues: np.ndarray, follows: np.ndarray
) -> bool:
    """Join the previous row to a new one where ``follows`` allows, and ready ``follows`` for the next.

    :return: whether an episode ends in the new row
    """
    ended = False
    for env in range(len(follows)):
        continues[previous, env] = follows[env]
        continues[row, env], timeouts[row, env] = False, 0
        follows[env] = dones[row, env] == 0
        ended |= not follows[env]
    return ended


@kernel
def walk_windows(
    indices: np.ndarray,
    filled_rows: int,
    actions: np.ndarray,
    rewards: np.ndarray,
    dones: np.ndarray,
    timeouts: np.ndarray,
    continues: np.ndarray,
    n_steps: int,
    gamma: float,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow each index for up to ``n_steps``.

    :param weights: one per index, or none for all ones
    :return: the windows' first indices followed by their last; their first actions; and ``[4, batch, 1]``: whether
        they end in a termination, Σ γⁱ rᵢ, γᵐ, and the weights
    """
    n_envs, size, batch = rewards.shape[1], rewards.size, len(indices)
    rewards, dones, timeouts, continues = rewards.ravel(), dones.ravel(), timeouts.ravel(), continues.ravel()
    ends, columns = np.empty(2 * batch, np.int64), np.empty((4, batch, 1), np.float32)
    flat_actions = actions.reshape(size, -1)
    taken = np.empty((batch, flat_actions.shape[1]), actions.dtype)
    for sample in range(batch):
        index, discount, length = indices[sample], gamma, 1
        if not 0 <= index < filled_rows * n_envs:
            raise IndexError("No transition is stored at this index.")
        total = float(rewards[index])
        while length < n_steps and continues[index]:
            index = (index + n_envs) % size
            total += discount * rewards[index]
            discount *= gamma
            length += 1
        ends[sample], ends[batch + sample] = indices[sample], index
        columns[TERMINATED, sample, 0] = 1 - timeouts[index] if dones[index] else 0
        columns[RETURNS, sample, 0], columns[DISCOUNTS, sample, 0] = total, discount
        columns[WEIGHTS, sample, 0] = weights[sample] if len(weights) == batch else 1
    for sample in range(batch):
        for dimension in range(taken.shape[1]):
            taken[sample, dimension] = flat_actions[indices[sample], dimension]
    return ends, taken, columns
