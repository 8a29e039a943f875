"""`gradsleuth mcp`"""

import argparse

from gradsleuth.messages.errors import UsageError


def main(arguments: argparse.Namespace) -> int:
    try:
        import mcp.server.mcpserver  # noqa: F401  Its first major version has no such module.
    except ImportError:
        raise UsageError("the server needs an extra: pip install 'gradsleuth[mcp]'") from None
    from gradsleuth.integrations.mcp.server import server_for

    options = ["--allow-unconfined"] * arguments.allow_unconfined
    server_for(options + ["--offline"] * arguments.offline).run("stdio")
    return 0
