"""One module a kind of repair."""
