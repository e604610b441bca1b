"""The step loop, the scheduler and the state that they keep."""
