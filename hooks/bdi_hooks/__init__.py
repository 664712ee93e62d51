"""The built-in checks, repairs, scores and redactors. Each is an ordinary plugin."""
