"""Reference-counted KV pages, shared between contexts that begin alike."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Sequence

from counterpoint.protocol.job import Prompt
from counterpoint.protocol.paging import PAGE_SIZE, pages_for


def extend_keys(keys: list[bytes], tokens: Sequence[int], public: int, tenant: str) -> None:
    """Give a key to each page that can be shared: a hash of all tokens up to its end.

    The last token's page is never shared, since that token must run to produce logits.
    """
    for index in range(len(keys), (len(tokens) - 1) // PAGE_SIZE):
        end = (index + 1) * PAGE_SIZE
        digest = hashlib.blake2b(keys[-1] if keys else b"", digest_size=16)
        digest.update(array("i", tokens[end - PAGE_SIZE : end]))
        if end > public:
            digest.update(b"tenant:" + tenant.encode())
        keys.append(digest.digest())


def room_to_generate(prompts: Sequence[Prompt], choices: int, page_count: int, sharing: bool = True) -> int:
    """How many tokens each choice can generate if the request has the whole cache to itself."""
    if not sharing:
        return page_count // (choices * len(prompts)) * PAGE_SIZE - max(len(prompt.tokens) for prompt in prompts)
    shared: set[bytes] = set()
    for prompt in prompts:
        keys: list[bytes] = []
        extend_keys(keys, prompt.tokens, prompt.public, "")
        shared.update(keys)
    own_pages = (page_count - len(shared)) // (choices * len(prompts))
    return own_pages * PAGE_SIZE - max((len(prompt.tokens) - 1) % PAGE_SIZE + 1 for prompt in prompts)


class PagePool:
    """A page gets its key when it is allocated, and is marked as filled once some step computes it.

    So contexts that are admitted together share their common pages, and whichever runs first fills them.
    """

    shares = True

    def __init__(self, page_count: int) -> None:
        self.page_count = page_count
        self._references = [0] * page_count
        self.untouched = range(page_count)  # taken only when no other is blank, as they may cost no memory yet
        self._blank: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()  # filled but unreferenced, oldest first
        self._page_of: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}
        self._filled: set[int] = set()

    @property
    def available(self) -> int:
        return len(self.untouched) + len(self._blank) + len(self._idle)

    def cost(self, tables: Iterable[tuple[list[bytes], int]]) -> int:
        """The available pages it takes to hold contexts with these keys and lengths."""
        shared: set[bytes] = set()
        own = 0
        for keys, length in tables:
            shared.update(keys)
            own += pages_for(length) - len(keys)
        return own + sum(key not in self._page_of or self._page_of[key] in self._idle for key in shared)

    def take(self, key: bytes | None = None) -> int:
        """A reference to the page with this key if there is one, else to a new page."""
        if key in self._page_of:
            page = self._page_of[key]
            self._idle.pop(page, None)
        else:
            page = self._take_blank()
            if key:
                self._page_of[key], self._key_of[page] = page, key
        self._references[page] += 1
        return page

    def keep_warm(self, keys: Iterable[bytes]) -> None:
        """Put these keys' pages last in line for eviction."""
        for key in keys:
            if (page := self._page_of.get(key, -1)) in self._idle:
                self._idle.move_to_end(page)

    def is_filled(self, page: int) -> bool:
        return page in self._filled

    def mark_filled(self, page: int, key: bytes) -> None:
        if self._page_of.setdefault(key, page) == page:
            self._key_of[page] = key
            self._filled.add(page)

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # a prefix is worth more than what follows it, so it is evicted later
            self._references[page] -= 1
            if self._references[page] == 0:
                if page in self._filled:
                    self._idle[page] = None
                else:
                    self._forget(page)

    def drop_idle(self) -> None:
        while self._idle:
            self._forget(self._idle.popitem()[0])

    def _take_blank(self) -> int:
        if not self._blank and self.untouched:
            page, self.untouched = self.untouched[0], self.untouched[1:]
            return page
        if not self._blank:
            self._forget(self._idle.popitem(last=False)[0])
        return self._blank.pop()

    def _forget(self, page: int) -> None:
        if key := self._key_of.pop(page, None):
            del self._page_of[key]
        self._filled.discard(page)
        self._blank.append(page)


class PrivatePages(PagePool):
    """Pages that only count memory, for a runner whose contexts each keep a cache of their own."""

    shares = False

    def cost(self, tables: Iterable[tuple[list[bytes], int]]) -> int:
        return sum(pages_for(length) for _, length in tables)

    def take(self, key: bytes | None = None) -> int:
        return super().take()

    def mark_filled(self, page: int, key: bytes) -> None:
        """No other context can use what a page stands for."""
