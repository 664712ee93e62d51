"""The plan language: values, the text and JSON forms, graphs and the canonical form."""
