"""`bdi demo`: the whole loop, with no key and no GPU."""
