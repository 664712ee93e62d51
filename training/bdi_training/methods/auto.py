"""`auto`: chains the methods that the data allows, and says why."""

from dataclasses import replace
from statistics import fmean

from bdi_plugin.extend import BDIError
from bdi_training.job import NO_EXAMPLES, Job, Requirements, Trained, Trainer
from bdi_training.methods import flow_grpo, sft, srl, ttrl
from bdi_training.methods.chain import Chain
from bdi_training.methods.self_voting import TtrlSettings
from bdi_training.optim.method import MethodSettings
from bdi_training.optim.online import ENOUGH_UNJUDGED
from bdi_training.optim.ranks import Ranks
from bdi_training.optim.sweep import LONG_HISTORY

_LEAST_MINUTES = 2.0
_NO_TIME = f"under {_LEAST_MINUTES:g} minutes are left"
_SRL_SHARE, _SFT_SHARE = 0.4, 0.7
SETTINGS: dict[str, type[MethodSettings]] = {
    "sft": sft.SftSettings,
    "srl": srl.SrlSettings,
    "flow-grpo": flow_grpo.FlowGrpoSettings,
    "ttrl": TtrlSettings,
}


@Requirements(reads_transcripts=True, scored_runs="to start", chooses_prompt=True)
def train(job: Job) -> Trained:
    """Chain the methods that suit the job's data. Each later stage keeps its best weights."""
    for name, given in job.settings.items():
        if name not in SETTINGS or not isinstance(given, dict):
            raise BDIError(f"with auto, a setting names its method, as in --set sft.{name}=...")
        if not (job.transcript and name == "sft"):
            SETTINGS[name].of(given)
    trained = _on_transcripts(job) if job.transcript else _on_plans(job)
    for name in (name for name in job.settings if name not in trained.settings["stages"]):
        job.say(f"Warning: auto did not run {name}, so the settings for it were not used.")
    return trained


def _on_transcripts(job: Job) -> Trained:
    """Imitate the right turns, and then practise in the sandbox, or else vote on other turns."""
    learned = set(job.learned)
    new = [one for one in job.conversations if not learned.issuperset(one.taught.values())]
    why = f"{len(job.conversations):,} conversations show the right calls"
    if job.parent:
        why += f", and {len(new):,} of them are new to the live adapter"
    if shown := sum(one.handed_over for one in new):
        why += f". The {shown:,} with a hand-over or a correction are favoured"
    chain = Chain(job)
    if not job.environment or Ranks().first(bool(new) or not job.parent):
        job.say(f"auto chose sft: {why}.")
        chain.run(sft.train, _SFT_SHARE if job.environment else 1, job.settings.get("sft", {}))
    if job.environment:
        job.say("auto chose flow-grpo: the environment can judge outcomes.")
        chain.run(flow_grpo.train, 1, job.settings.get("flow-grpo", {}))
    elif against := Ranks().first(_reason_not_to_vote(chain)):
        job.say(f"auto leaves out the method ttrl: {against}.")
    else:
        job.say(f"auto chose ttrl: {len(job.unjudged):,} conversations have unscored turns.")
        chain.run(ttrl.train, 1, job.settings.get("ttrl", {}))
    return chain.result()


def _reason_not_to_vote(chain: Chain) -> str | None:
    unjudged = chain.job.unjudged
    if len(unjudged) < ENOUGH_UNJUDGED:
        return f"under {ENOUGH_UNJUDGED} conversations have unscored turns"
    if fmean(turn for one in unjudged for turn in one.unjudged) >= LONG_HISTORY:
        return "it has shown no gain on long conversations"
    return _NO_TIME if chain.minutes_left < _LEAST_MINUTES else None


def _on_plans(job: Job) -> Trained:
    """The supervised warm start may use all of the time."""
    chain = Chain(replace(job, stop_when_solved=True))
    unlearned = {example.run_id for example in job.examples} - set(job.learned)
    experts, new = Ranks().first((len(job.examples) + len(job.references), len(unlearned)))

    def stage(name: str, trainer: Trainer, share: float, why: str, **usual: float) -> bool:
        """Run a stage if there is time, and return whether a further stage could still help."""
        if chain.stages and chain.minutes_left < _LEAST_MINUTES:
            job.say(f"auto leaves out the method {name}: {_NO_TIME}.")
            return False
        job.say(f"auto chose {name}: {why}.")
        trained = chain.run(trainer, share, {**usual, **job.settings.get(name, {})})
        return bool(trained.settings["checks"][-1:] != [1])

    if not job.parent and not experts:
        raise BDIError(f"there is nothing to train on; {NO_EXAMPLES}")
    if not job.parent:
        shown = len(job.lessons)
        stage(
            "sft",
            sft.train,
            1,
            f"a supervised warm start comes first, on {shown:,} right plans",
            epochs=2,
        )
    elif new:
        stage("sft", sft.train, 1, f"{new:,} right runs are new to the live adapter", epochs=2)
    # SRL gets all of the remaining time if too little would be left for the last stage.
    share = _SRL_SHARE if (1 - _SRL_SHARE) * chain.minutes_left >= _LEAST_MINUTES else 1
    more = not experts or stage(
        "srl", srl.train, share, f"{experts:,} plans can be followed step by step"
    )
    if more and (job.environment or job.examples):
        judge = "the environment" if job.environment else "a replay of the logs"
        stage("flow-grpo", flow_grpo.train, 1, f"{judge} can judge outcomes")
    elif more:
        stage("ttrl", ttrl.train, 1, "no run is scored, so only a vote can say what is right")
    return chain.result()
