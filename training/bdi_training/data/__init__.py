"""Turns logged runs and reference plans into training examples."""
