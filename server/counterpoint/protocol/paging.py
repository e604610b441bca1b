"""The size of a KV page, which the scheduler and the kernels share."""

PAGE_SIZE = 16


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_SIZE)
