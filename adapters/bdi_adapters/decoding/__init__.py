"""The in-process decoder, shared by agents, the gate and training rollouts."""
