"""The vendors' own SDKs as one kind of client: each resends its history, as an agent does."""

import json
from collections import namedtuple

import anthropic
import openai

Turn = namedtuple("Turn", "text calls prompt_tokens")
BASH = {"name": "bash", "description": "Run a command."}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


class Client:
    def __init__(self, proxy, *, streams=False, key="fanfold", **fields):
        self.history, self.streams, self.fields = [], streams, fields
        self.options = {"api_key": key, "max_retries": 0, "http_client": proxy}
        self.url = str(proxy.base_url).rstrip("/")

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self.send()

    def answer(self, turn, output="done"):
        self.history += self.results([call_id for call_id, *_ in turn.calls], output)
        return self.send()


class ChatClient(Client):
    def send(self):
        chat = openai.OpenAI(base_url=f"{self.url}/v1", **self.options).chat.completions
        tools = [{"type": "function", "function": BASH | {"parameters": SCHEMA, "strict": True}}]
        asked = {"model": "any", "messages": self.history, "tools": tools, **self.fields}
        if self.streams:
            with chat.stream(**asked, stream_options={"include_usage": True}) as stream:
                reply = stream.get_final_completion()
        else:
            reply = chat.create(**asked)
        message = reply.choices[0].message
        assert message.role == "assistant"
        assert reply.choices[0].finish_reason == ("tool_calls" if message.tool_calls else "stop")
        self.history.append(message.to_dict())
        calls = [
            (c.id, c.function.name, json.loads(c.function.arguments))
            for c in message.tool_calls or ()
        ]
        return Turn(message.content or "", calls, reply.usage.prompt_tokens)

    def results(self, ids, output):
        return [{"role": "tool", "tool_call_id": id_, "content": output} for id_ in ids]


class AnthropicClient(Client):
    def send(self):
        messages = anthropic.Anthropic(base_url=self.url, **self.options).messages
        tools = [BASH | {"input_schema": SCHEMA}]
        asked = {"model": "any", "max_tokens": 300, "messages": self.history, "tools": tools}
        if self.streams:
            with messages.stream(**asked | self.fields) as stream:
                reply = stream.get_final_message()
        else:
            reply = messages.create(**asked | self.fields)
        self.history.append({"role": "assistant", "content": [b.to_dict() for b in reply.content]})
        calls = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        text = "".join(block.text for block in reply.content if block.type == "text")
        return Turn(text, calls, reply.usage and reply.usage.input_tokens)

    def results(self, ids, output):
        blocks = [{"type": "tool_result", "tool_use_id": id_, "content": output} for id_ in ids]
        return [{"role": "user", "content": blocks}]


class ResponsesClient(Client):
    def send(self):
        responses = openai.OpenAI(base_url=f"{self.url}/v1", **self.options).responses
        tools = [{"type": "function", "parameters": SCHEMA, **BASH}]
        asked = {"model": "any", "input": self.history, "tools": tools, **self.fields}
        if self.streams:
            with responses.stream(**asked) as stream:
                numbers = [event.sequence_number for event in stream]
                reply = stream.get_final_response()
            assert numbers == list(range(len(numbers)))
        else:
            reply = responses.create(**asked)
        self.id = reply.id
        self.history += [item.to_dict() for item in reply.output]
        made = (item for item in reply.output if item.type == "function_call")
        calls = [(item.call_id, item.name, json.loads(item.arguments)) for item in made]
        return Turn(reply.output_text, calls, reply.usage.input_tokens)

    def results(self, ids, output):
        return [{"type": "function_call_output", "call_id": id_, "output": output} for id_ in ids]


CLIENTS = {"openai": ChatClient, "anthropic": AnthropicClient, "responses": ResponsesClient}
