"""The one loop that every training method runs on."""
