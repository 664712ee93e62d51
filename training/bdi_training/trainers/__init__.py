"""The public types for writing a `bdi_trainers` plugin."""
