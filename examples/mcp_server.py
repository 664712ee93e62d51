"""The server that `mcp_tools.py` starts."""

from fastmcp import FastMCP

server = FastMCP("greenhouse")


@server.tool(name="beds.list-dry", annotations={"readOnlyHint": True})
def list_dry() -> list[dict]:
    """List the beds that need water."""
    return [{"bed": 2, "lacking": 1.5}, {"bed": 5, "lacking": 4.0}]


@server.tool
def water(bed: int, litres: float) -> str:
    """Water a bed."""
    return f"bed {bed} got {litres} litres"


if __name__ == "__main__":
    server.run(show_banner=False)
