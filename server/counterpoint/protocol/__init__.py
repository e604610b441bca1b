"""The plain data that crosses boundaries: requests, jobs, steps, events and replies."""
