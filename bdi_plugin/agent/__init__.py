"""The two ways in: nodes for a graph, and middleware for an agent."""
