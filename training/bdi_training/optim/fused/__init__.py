"""A Llama-type model's forward and backward passes, written out for training LoRA on a CPU."""
