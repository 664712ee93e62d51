"""The planning loop that the middleware and the nodes share."""
