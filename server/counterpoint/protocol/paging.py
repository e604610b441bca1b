"""How the KV cache is divided into pages, and how a page's content is named."""

import hashlib
from array import array
from collections.abc import Sequence

PAGE_SIZE = 16


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_SIZE)


def hash_pages(tokens: Sequence[int], public_len: int, tenant: str, known: Sequence[bytes] = ()) -> tuple[bytes, ...]:
    """For each page that can be shared, a hash of all tokens up to its end. The first ones may be `known` already.

    The last token's page is never shared, since that token must run to produce logits.
    """
    hashes = list(known)
    for index in range(len(hashes), (len(tokens) - 1) // PAGE_SIZE):
        end = (index + 1) * PAGE_SIZE
        digest = hashlib.blake2b(hashes[-1] if hashes else b"", digest_size=16)
        digest.update(array("i", tokens[end - PAGE_SIZE : end]))
        if end > public_len:
            digest.update(b"tenant:" + tenant.encode())
        hashes.append(digest.digest())
    return tuple(hashes)
