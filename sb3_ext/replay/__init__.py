"""Experience replay: storage, n-step returns and priorities."""

from sb3_ext.replay.buffer import CompactReplayBuffer, ReplaySamples
from sb3_ext.replay.prioritized import PrioritizedReplayBuffer

__all__ = ["CompactReplayBuffer", "PrioritizedReplayBuffer", "ReplaySamples"]
