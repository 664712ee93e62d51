"""The dashboard's routes, with one module for each page."""
