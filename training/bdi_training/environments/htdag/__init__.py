"""HTDAG: software-delivery goals, decomposed level by level into atomic steps."""
