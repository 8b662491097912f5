"""An MCP server with 25 tools of about 160 tokens each, for `clients.py --mcp`."""

import json
import sys

TOOL, RESULT = "get_ticket", "Ticket 7 is closed."
DETAIL = "Archived ones are left out unless they are asked for by id."


def tool(verb, noun):
    described = {
        "id": f"The {noun}'s id, as shown in its address or in the results of a search.",
        "project": "The key of the project to look in. The default is the user's first project.",
        "fields": "The fields to return, with commas between them. The default is all of them.",
    }
    properties = {name: {"type": "string", "description": text} for name, text in described.items()}
    return {
        "name": f"{verb}_{noun}",
        "description": f"{verb.title()} a {noun} in the help desk. {DETAIL} The caller must be a "
        "member of the project, and each call counts towards the desk's hourly limit.",
        "inputSchema": {"type": "object", "properties": properties, "required": ["id"]},
        "annotations": {"readOnlyHint": True},
    }


def result_of(request):
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "desk", "version": "1"}}
        return about | {"protocolVersion": request["params"]["protocolVersion"]}
    if request["method"] == "tools/list":
        verbs = ("get", "find", "count", "export", "compare")
        nouns = ("ticket", "customer", "comment", "label", "queue")
        return {"tools": [tool(verb, noun) for verb in verbs for noun in nouns]}
    if request["method"] == "tools/call":
        return {"content": [{"type": "text", "text": RESULT}]}
    return None


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result, unknown = result_of(request), {"code": -32601, "message": "Method not found"}
            answer = {"result": result} if result else {"error": unknown}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
