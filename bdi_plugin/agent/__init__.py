"""The two entry points: `BDI` for a LangGraph graph, and `BDIMiddleware` for `create_agent`."""
