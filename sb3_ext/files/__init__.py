"""A model or a replay buffer to and from an archive of plain data."""
