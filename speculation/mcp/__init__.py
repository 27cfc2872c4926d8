"""An MCP server's tools: in your own program with `connect`, or for any client with the proxy."""

from speculation.mcp.client import McpServer, McpTool, connect, text_of
from speculation.mcp.tools import McpToolError

__all__ = ["McpServer", "McpTool", "McpToolError", "connect", "text_of"]
