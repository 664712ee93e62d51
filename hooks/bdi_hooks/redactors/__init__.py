"""The built-in `bdi_redact` hooks, which remove secrets and personal data from stored runs."""
