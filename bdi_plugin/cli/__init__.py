"""The `bdi` command line. Each command imports its heavy dependencies only when it runs."""
