"""A stand-in for OpenAI and Anthropic that their own SDKs accept."""

from support.fake_servers import FakeServer, chunk, events

USAGE = {"input_tokens": 700, "output_tokens": 3}


class Vendor(FakeServer):
    """All three formats, streamed or whole. It always says "Under the pot."."""

    def __init__(self):
        super().__init__()
        self.requests = []
        for path in ("chat/completions", "messages", "responses"):
            self.routes[f"POST /v1/{path}"] = self._reply

    def _reply(self, call):
        self.requests.append(call.body)
        text = "Under the pot."
        if "chat" in call.route:
            usage = {"prompt_tokens": 700, "completion_tokens": 3}
            said = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            whole = {"choices": [said], "usage": usage}
            stream = [chunk(content=text), chunk("stop") | {"usage": usage}, b"data: [DONE]\n\n"]
        elif "messages" in call.route:
            block, opened = {"type": "text", "text": text}, {"type": "message", "role": "assistant"}
            whole = opened | {"content": [block], "stop_reason": "end_turn", "usage": USAGE}
            stream = [
                {"type": "message_start", "message": opened | {"content": [], "usage": USAGE}},
                {"type": "content_block_start", "index": 0, "content_block": block},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
                {"type": "message_stop"},
            ]
        else:
            item = {"type": "message", "role": "assistant"}
            item["content"] = [{"type": "output_text", "text": text}]
            whole = {"id": f"resp_{len(self.requests)}", "output": [item], "usage": USAGE}
            stream = [{"type": "response.completed", "response": whole}]
        return events(stream) if call.body.get("stream") else whole
