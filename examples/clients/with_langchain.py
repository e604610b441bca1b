"""LangChain passes `extra_body` on to the SDK."""

import os

from langchain_openai import ChatOpenAI

model = ChatOpenAI(  # reads OPENAI_BASE_URL and OPENAI_API_KEY
    model=os.environ["MODEL"], max_tokens=60, extra_body={"preference": {"helpful": 0.7, "humor": 0.3}}
)
for chunk in model.stream("Why is the sky blue?"):
    print(chunk.content, end="", flush=True)
