"""What the algorithms share: ``learn``, the boundary with the env, batches and settings."""
