"""Draws indices in proportion to their masses, in logarithmic time."""

import numpy as np

from sb3_ext.replay.kernels import kernel

# Eight float64 children fill one cache line, and the tree is a third as deep as a binary one.
FAN_OUT = 8


class SumTree:
    """Each parent is recomputed from its children, never adjusted, so rounding errors do not build up."""

    def __init__(self, capacity: int) -> None:
        widths = [-(-capacity // FAN_OUT) * FAN_OUT]
        while widths[0] > FAN_OUT:
            widths.insert(0, -(-widths[0] // FAN_OUT**2) * FAN_OUT)
        # Level by level from the root, which is padded to a cache line like the rest.
        self.starts = np.cumsum([0, FAN_OUT, *widths[:-1]])
        self.nodes = _aligned_zeros(FAN_OUT + sum(widths))
        self.capacity = capacity

    @property
    def total(self) -> float:
        return float(self.nodes[0])

    @property
    def leaves(self) -> np.ndarray:
        return self.nodes[self.starts[-1] :][: self.capacity]

    def set(self, indices: np.ndarray, masses: np.ndarray) -> None:
        """Where an index repeats, its last mass counts."""
        set_masses(self.nodes, self.starts, indices, masses)

    def draw(self, uniform: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """A leaf from each of ``len(uniform)`` equal parts of the mass, and its weight (least drawn / mass)^β."""
        return _draw(self.nodes, self.starts, uniform, beta)


def _aligned_zeros(size: int) -> np.ndarray:
    padded = np.zeros(size + FAN_OUT)
    return padded[-padded.ctypes.data // 8 % FAN_OUT :][:size]


@kernel
def set_masses(nodes: np.ndarray, starts: np.ndarray, indices: np.ndarray, masses: np.ndarray) -> None:
    for sample in range(len(indices)):
        nodes[starts[-1] + indices[sample]] = masses[sample]
    shift = 0
    for level in range(len(starts) - 1, 0, -1):
        shift += 3
        done = -1
        for index in indices:
            parent = index >> shift
            if parent != done:
                first, total = np.uint64(starts[level] + parent * FAN_OUT), 0.0
                for child in range(FAN_OUT):
                    total += nodes[first + np.uint64(child)]
                nodes[starts[level - 1] + parent], done = total, parent


@kernel
def _find(nodes: np.ndarray, starts: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leaf at each fraction in [0, 1] of the total mass, and that leaf's mass, which is never zero."""
    remaining = fractions * nodes[0]
    indices = np.zeros(len(fractions), np.int64)
    # The whole batch descends one level at a time, without branches, so that its cache misses overlap.
    for start in starts[1:]:
        for sample in range(len(indices)):
            first, wanted = np.uint64(start + indices[sample] * FAN_OUT), remaining[sample]
            chosen, skipped, total = 0, 0.0, 0.0
            for child in range(FAN_OUT):
                total += nodes[first + np.uint64(child)]
                passed = total <= wanted
                chosen += passed
                skipped = max(skipped, total * passed)
            while chosen == FAN_OUT or (chosen > 0 and nodes[first + np.uint64(chosen)] == 0):
                chosen, skipped = chosen - 1, 0.0  # Rounding has overshot the last child with any mass.
            indices[sample], remaining[sample] = indices[sample] * FAN_OUT + chosen, wanted - skipped
    masses = np.empty(len(indices))
    for sample in range(len(indices)):
        masses[sample] = nodes[starts[-1] + indices[sample]]
    return indices, masses


@kernel
def _draw(nodes: np.ndarray, starts: np.ndarray, uniform: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
    size = len(uniform)
    fractions, weights = np.empty(size), np.empty(size, np.float32)
    for sample in range(size):
        fractions[sample] = (sample + uniform[sample]) / size
    indices, masses = _find(nodes, starts, fractions)
    least = masses.min()
    for sample in range(size):
        weights[sample] = np.float32(least / masses[sample]) ** np.float32(beta)
    return indices, weights
