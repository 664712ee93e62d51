"""The built-in `bdi_check` hooks, with one module for each kind of check."""
