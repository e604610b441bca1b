"""The scheduler and its pages, the model runner, and the step loop."""
