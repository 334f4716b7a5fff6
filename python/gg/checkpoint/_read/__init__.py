"""Checkpoints on disk: files, shards and folders, and their mapping."""
