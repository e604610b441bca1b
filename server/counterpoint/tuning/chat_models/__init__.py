"""The models that answer, write and judge: in this process or behind an endpoint."""
