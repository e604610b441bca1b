#!/bin/sh
curl --silent --show-error --fail-with-body "${OPENAI_BASE_URL:-http://127.0.0.1:8000/v1}/chat/completions" \
  -H "Authorization: Bearer ${OPENAI_API_KEY:-none}" -H 'Content-Type: application/json' -d '{
    "messages": [{"role": "user", "content": "Why is the sky blue?"}],
    "preference": {"helpful": 0.7, "humor": 0.3},
    "max_tokens": 60
  }'
