"""STRIPS reasoning that the belief check and the repairs share."""
