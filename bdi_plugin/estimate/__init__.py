"""`bdi estimate`: what plans or an adapter could save on logged traffic."""
