"""What a `bdi_trainers` plugin is given, what it can ask for, and what it returns."""

from bdi_training.job import Job, Requirements, Trained

__all__ = ["Job", "Requirements", "Trained"]
