"""Where runs and feedback are kept."""
