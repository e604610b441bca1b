"""From a request to a job. Every refusal happens here, before queueing."""
