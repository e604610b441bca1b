"""From settings to an engine that is sized, checked and warmed up."""
