"""LiteLLM reaches any OpenAI-compatible server under the prefix `openai/`."""

import os

import litellm

reply = litellm.completion(  # reads OPENAI_BASE_URL and OPENAI_API_KEY
    model=f"openai/{os.environ['MODEL']}",
    messages=[{"role": "user", "content": "Why is the sky blue?"}],
    max_tokens=60,
    extra_body={"preference": {"helpful": 0.7, "humor": 0.3}},
)
print(reply.choices[0].message.content)
