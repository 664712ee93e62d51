"""The hook specifications, and the managers that load plugins."""
