"""Back ends that run the model in an inference server."""
