"""The values that describe what happened: runs, calls, threads and their messages."""
