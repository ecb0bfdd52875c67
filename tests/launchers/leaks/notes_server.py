"""A stdio MCP server, which a refresh thread keeps alive after its input ends."""

import threading
import time

from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")


@server.tool()
def notes() -> str:
    return "no notes"


def refresh():
    while True:
        time.sleep(1)


threading.Thread(target=refresh).start()
server.run()
