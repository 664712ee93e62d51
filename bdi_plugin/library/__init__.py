"""The success library: past runs, recalled by meaning."""
