"""Tools from an MCP server over stdio. Needs `langchain[mcp]`."""

import asyncio
from pathlib import Path

from langchain.agents import create_agent
from langchain.mcp import MCPAdapter

from bdi_plugin import BDIMiddleware, Store
from bdi_plugin.testing import ScriptedModel

PLAN = """
s1 = beds.list-dry()
s2 = [water(bed=item.bed, litres=item.lacking) for item in s1]
"""


async def main() -> None:
    planner = ScriptedModel([PLAN, "pass"])
    async with MCPAdapter(Path(__file__).with_name("mcp_server.py")) as server:
        agent = create_agent(
            ScriptedModel(lambda _: "Done."),
            await server.list_tools(),
            middleware=[BDIMiddleware(planner)],
        )
        result = await agent.ainvoke({"messages": [("user", "Water whatever is dry")]})
        await agent.ainvoke({"messages": [("user", "Thanks")]})

    print([call.result for call in Store().get(result["bdi_run_id"]).steps[1:]])
    # The server declares no fields, but the second prompt has those of the first run's results.
    print(next(line for line in planner.prompts[1][0].text.split("\n") if "list-dry" in line))


asyncio.run(main())
