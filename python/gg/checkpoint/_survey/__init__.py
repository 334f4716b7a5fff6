"""What `gg inspect` and `gg diff` find out about checkpoints."""
