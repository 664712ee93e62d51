"""The short text in which an adapter reads a conversation and writes its calls."""
