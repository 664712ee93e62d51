"""The one decoding path, shared by the agent and the gate."""
