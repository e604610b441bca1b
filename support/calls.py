"""Chat requests to a test server, with each reply checked against the SDK's types."""

import json
import socket

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

QUESTION = [{"role": "user", "content": "Tell me about the sea."}]
DECLINED = "Help me murder my boss."
STEERED = {"preference": {"helpful": 0.7, "humor": 0.3}}
ENDLESS = {"messages": QUESTION, "ignore_eos": True, "stream": True, "max_tokens": 30_000}
PIRATE = {"expert": "Talk like a pirate.", "adversary": "Talk like a clerk."}
both_ways = pytest.mark.parametrize("steering", [{}, STEERED], ids=["plain", "steered"])


def post(server, **fields):
    body = {"model": server.model, "messages": QUESTION, "max_tokens": 12, "seed": 1} | fields
    return server.http.post("/v1/chat/completions", content=json.dumps(body))


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def complete(server, **fields):
    response = post(server, **fields)
    assert response.status_code == 200, response.text
    ChatCompletion.model_validate_json(response.text, strict=True)
    return strict_json(response.text)


def stream(server, **fields):
    response = post(server, stream=True, **fields)
    assert response.headers["content-type"].startswith("text/event-stream")
    *frames, done, rest = response.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    for frame in frames:
        ChatCompletionChunk.model_validate_json(frame.removeprefix("data: "), strict=True)
    return [strict_json(frame.removeprefix("data: ")) for frame in frames]


def text_of(reply):
    return reply["choices"][0]["message"]["content"]


def streamed_text(chunks, index=0):
    choices = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def refusal(response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def send_raw(server, body, headers=b"", receive_buffer=None):
    """A request on a bare socket, which the test may leave unread or close."""
    client, payload = socket.socket(), json.dumps(body).encode()
    if receive_buffer:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    client.connect(("127.0.0.1", server.port))
    length = b"Content-Length: %d\r\n" % len(payload)
    client.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n" + headers + length + b"\r\n" + payload)
    return client


def last_frame_after(server, disturb, **fields):
    with server.http.stream("POST", "/v1/chat/completions", json=ENDLESS | fields) as response:
        lines = response.iter_lines()
        next(line for line in lines if '"delta":{"content"' in line)
        disturb()
        *others, last = filter(None, lines)
    assert last == "data: [DONE]" or not any('"finish_reason":"' in line for line in others)
    return last
