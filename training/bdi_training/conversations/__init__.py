"""Learning from logged conversations, and measuring a planner on them."""
