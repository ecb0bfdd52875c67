"""mcp_client.py COMMAND...: talks to a stdio server through the official SDK."""

import sys

import anyio
from mcp import ClientSession, StdioServerParameters, stdio_client


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    async with stdio_client(server) as (read, write), ClientSession(read, write) as session:
        await session.initialize()
        await session.list_tools()
        print("ready", flush=True)
        await anyio.sleep_forever()


anyio.run(main)
