"""Train with TRL's stock trainers, and then let `bdi` gate the adapter. In this folder:

    python train_with_trl.py HuggingFaceTB/SmolLM2-135M-Instruct my-adapter
    bdi adapters add my-adapter --env sandbox:Loans --promote

On GPUs, start it with `accelerate launch`, and give `GRPOConfig` the option `use_vllm=True`.
"""

import sys

import torch
from peft import LoraConfig
from sandbox import Loans
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from bdi_training.trl import TrainingData


def train(data: TrainingData, base: str, folder: str, steps: int = 40) -> None:
    gpu = torch.cuda.is_available()
    shared = {"max_steps": steps, "use_cpu": not gpu, "bf16": gpu, "save_strategy": "no"}

    # An untrained small model earns no reward, so it first imitates right plans.
    imitating = SFTTrainer(
        base,
        SFTConfig(folder, learning_rate=1.5e-3, completion_only_loss=True, **shared),
        train_dataset=data.sft_dataset(),
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
    )
    imitating.train()

    practising = GRPOTrainer(
        imitating.model,
        data.reward,
        GRPOConfig(folder, learning_rate=1e-4, max_completion_length=48, **shared),
        train_dataset=data.grpo_dataset(),
    )
    practising.train()
    practising.save_model(folder)
    if practising.is_world_process_zero():
        data.describe(folder)


if __name__ == "__main__":
    model, output = sys.argv[1:]
    train(TrainingData(model, env=Loans()), model, output)
