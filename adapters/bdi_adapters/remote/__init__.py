"""`bdi serve`, and the `remote` back end that agents reach it with."""
