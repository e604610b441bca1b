"""What the package needs of the operating system: logs, resource limits and child processes."""
