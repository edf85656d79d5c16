"""Resuming: when to write a checkpoint, what it holds, and which run it belongs to."""
