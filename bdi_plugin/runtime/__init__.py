"""The planning loop, which the middleware and the graph share."""
