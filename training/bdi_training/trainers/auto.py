"""`auto`: picks a method for the data at hand, and says why."""

from bdi_training.trainers import sft
from bdi_training.trainers.job import Job, Trained


def train(job: Job) -> Trained:
    start = "the live adapter can go on from" if job.parent else "a warm start needs"
    job.say(
        f"auto chose sft: {len(job.examples):,} runs show the right plan, which is what {start}."
    )
    return sft.train(job)
