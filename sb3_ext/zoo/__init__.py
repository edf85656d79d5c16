def register() -> None:
    """Add every algorithm to RL Zoo."""
