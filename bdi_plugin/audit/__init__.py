"""Replays stored calls under a policy, and proposes rules from scored runs."""
