"""The training loop, rollouts and the gradient update, which all methods share."""
