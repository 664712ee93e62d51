"""Offline learning: environments, trainers, evaluation and the gate."""

from bdi_training.environments.types import Task

__all__ = ["Task"]
