"""The success library: finds past successful runs by embedding similarity."""
