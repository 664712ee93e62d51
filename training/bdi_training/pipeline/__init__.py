"""The steps of `bdi train`, from the store to a published adapter."""
