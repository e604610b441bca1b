"""OpenAI's Python SDK sends extra fields through `extra_body`."""

from openai import OpenAI

client = OpenAI()  # reads OPENAI_BASE_URL and OPENAI_API_KEY
stream = client.chat.completions.create(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": "Why is the sky blue?"}],
    max_tokens=60,
    stream=True,
    extra_body={"preference": {"helpful": 0.7, "humor": 0.3}},
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)
