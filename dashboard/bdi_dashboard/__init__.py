"""`bdi ui`: a local web page for the person who owns the agent."""
