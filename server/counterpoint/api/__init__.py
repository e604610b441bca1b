"""HTTP: OpenAI's shapes, server-sent events, access and errors."""
