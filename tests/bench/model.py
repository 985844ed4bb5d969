"""The simulated model: streaming Chat Completions at almost no cost, in a process of its own.

A directive in the last user message picks the reply:

    DO:text:TAG           200 five-character deltas, all at once
    DO:paced:TAG          200 deltas at 50 a second, each "@<monotonic microseconds>;"
    DO:steady:TAG         the deltas of `text`, at 50 a second
    DO:tool:TAG:SECONDS   one call that appends TAG to the file `effects`, then sleeps; after its result, 20 deltas
    DO:background:TAG     one command that appends TAG and stays, in the background; then 20 deltas
    DO:stop:PROCESS       one call that stops that process; then 20 deltas
    DO:delegate:TAG       two calls of `delegate`, whose children do `tool` with TAGa and TAGb; then 20 deltas
    DO:json:TAG           20 deltas of prose; once the model has answered, `{"tag": TAG}`

`GET /stats/TAG` says how often the model was asked about TAG, and what history it got last.
"""

import asyncio
import itertools
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httptools
import msgspec
import uvloop

DELTAS, DELTAS_AFTER_TOOL, PACE = 200, 20, 50
DIRECTIVE = re.compile(r"DO:(text|paced|steady|tool|json|delegate|background|stop):(\w+)(?::([\d.]+))?")
REQUEST_NUMBER = "########"


def answer(deltas):
    return "".join(f" w{number:03}" for number in range(deltas))


def _chunk(data):
    data = b"data: %s\n\n" % data
    return b"%x\r\n%s\r\n" % (len(data), data)


def _frame(delta, finish=None, **extra):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    header = {"id": f"chatcmpl-{REQUEST_NUMBER}", "object": "chat.completion.chunk", "created": 1, "model": "mock"}
    return msgspec.json.encode({**header, "choices": [choice], **extra})


def _tail(reason):
    usage = {"prompt_tokens": 10, "completion_tokens": 200, "total_tokens": 210}
    return _chunk(_frame({}, reason, usage=usage)) + _chunk(b"[DONE]") + b"0\r\n\r\n"


def _text(deltas):
    return START + b"".join(_chunk(_frame({"content": f" w{number:03}"})) for number in range(deltas)) + _tail("stop")


START = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n" + _chunk(
    _frame({"role": "assistant", "content": ""})
)
TEXT, TEXT_AFTER_TOOL = _text(DELTAS), _text(DELTAS_AFTER_TOOL)
STAMP, WORD = _frame({"content": "@%d;"}), _frame({"content": " w%03d"})


def _tool_call(request, tag, seconds):
    """A server that offers a shell gets a command, and any other the function `record`."""
    name, arguments = "record", {"tag": tag, "seconds": int(float(seconds or 0))}
    offered = {tool["function"]["name"] for tool in request.get("tools", ())}
    script = f"echo {tag} >> effects" + (f"; sleep {seconds}" if float(seconds or 0) else "")
    if "local_exec" in offered:
        name, arguments = "local_exec", {"program": "/bin/sh", "args": ["-c", script]}
    elif "shell" in offered:
        name, arguments = "shell", {"command": script}
    if tag.startswith("own"):  # for a tool that the caller runs
        name, arguments = "record", {"tag": tag}
    return _calls(name, [arguments])


def _calls(name, each_arguments):
    calls = [
        {
            "index": index,
            "id": f"call_{REQUEST_NUMBER}{'x' * index}",
            "type": "function",
            "function": {"name": name, "arguments": msgspec.json.encode(arguments).decode()},
        }
        for index, arguments in enumerate(each_arguments)
    ]
    return START + _chunk(_frame({"tool_calls": calls})) + _tail("tool_calls")


def _last_directive(messages):
    """Its position and its parts."""
    for position in reversed(range(len(messages))):
        if messages[position]["role"] == "user":
            content = messages[position].get("content") or ""
            text = content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)
            if found := DIRECTIVE.findall(text):
                return position, found[-1]
    return None, None


class _Model(asyncio.Protocol):
    def __init__(self, stats, numbers):
        self.stats, self.numbers = stats, numbers
        self.parser, self.url, self.body = httptools.HttpRequestParser(self), b"", []

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url += url

    def on_body(self, body):
        self.body.append(body)

    def on_message_complete(self):
        url, body, self.url, self.body = self.url.decode(), b"".join(self.body), b"", []
        if url.startswith("/stats/"):
            self._send_json(b"200 OK", self.stats.get(url.removeprefix("/stats/"), {"calls": 0}))
        else:
            self._complete(msgspec.json.decode(body) if url.endswith("/chat/completions") else {}, len(body))

    def _complete(self, request, size):
        messages = request.get("messages", [])
        position, directive = _last_directive(messages)
        if not (directive and request.get("stream")):
            self._send_json(b"400 Bad Request", {"error": {"message": "expected a streaming request with a directive"}})
            return
        mode, tag, seconds = directive
        asked = {call["id"] for message in messages for call in message.get("tool_calls") or ()}
        self.stats[tag] = {
            "calls": self.stats.get(tag, {"calls": 0})["calls"] + 1,
            "messages": len(messages),
            "bytes": size,
            "calls_without_result": len(asked - {message.get("tool_call_id") for message in messages}),
        }
        self.number = b"%08d" % next(self.numbers)
        if mode == "text":
            self._send(TEXT)
        elif mode in ("paced", "steady"):
            self._send(START)
            self._pace(time.monotonic(), 0, mode == "paced")
        elif mode == "json":
            repaired = START + _chunk(_frame({"content": f'{{"tag": "{tag}"}}'})) + _tail("stop")
            answered = any(message["role"] == "assistant" for message in messages[position:])
            self._send(repaired if answered else TEXT_AFTER_TOOL)
        elif any(message["role"] == "tool" for message in messages[position:]):
            self._send(TEXT_AFTER_TOOL)
        elif mode == "background":
            arguments = {"program": "/bin/sh", "args": ["-c", f"echo {tag} >> effects; sleep 3600; exit"]}
            self._send(_calls("local_exec", [arguments | {"background": True}]))
        elif mode == "stop":
            self._send(_calls("local_process", [{"process_id": tag, "action": "stop"}]))
        elif mode == "delegate":
            self._send(_calls("delegate", [{"agent": "helper", "prompt": f"DO:tool:{tag}{end}"} for end in "ab"]))
        else:
            self._send(_tool_call(request, tag, seconds))

    def _pace(self, start, sent, stamped):
        if self.transport.is_closing():
            return
        if sent == DELTAS:
            self._send(_tail("stop"))
            return
        self._send(_chunk(STAMP % (time.monotonic_ns() // 1000) if stamped else WORD % sent))
        pause = max(0, start + (sent + 1) / PACE - time.monotonic())
        asyncio.get_running_loop().call_later(pause, self._pace, start, sent + 1, stamped)

    def _send(self, data):
        self.transport.write(data.replace(REQUEST_NUMBER.encode(), self.number))

    def _send_json(self, status, value):
        body = msgspec.json.encode(value)
        head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % (status, len(body))
        self.transport.write(head + body)


@contextmanager
def model_process(port=0):
    """Run the model, and yield its port and process."""
    with subprocess.Popen([sys.executable, __file__, str(port)], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline()), process
        finally:
            process.kill()


async def _serve(port):
    stats, numbers = {}, itertools.count()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Model(stats, numbers), "127.0.0.1", port, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
