"""The KV cache's bookkeeping: reference-counted pages, shared between contexts that begin alike."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence

from counterpoint.engine.groups import Context, PublicEnd
from counterpoint.protocol.paging import pages_for


class PagePool:
    """A prompt's page is known by its hash from allocation on, but counts as cached only once it is published.

    So contexts that are admitted together hold the same pages, and whichever runs first fills them.
    """

    shares_pages = True

    def __init__(self, page_count: int) -> None:
        self.page_count = page_count
        self._references = [0] * page_count
        self.untouched = range(page_count)  # taken only when no other is blank, as they may cost no memory yet
        self._blank: list[int] = []
        self._evictable: OrderedDict[int, None] = OrderedDict()  # cached but unreferenced, oldest first
        self._page_of: dict[bytes, int] = {}
        self._hash_of: dict[int, bytes] = {}
        self._cached: set[int] = set()
        self._page_with: dict[PublicEnd, int] = {}
        self._public_end_in: dict[int, PublicEnd] = {}

    @property
    def available(self) -> int:
        return len(self.untouched) + len(self._blank) + len(self._evictable)

    def pages_needed(self, contexts: Sequence[Context]) -> int:
        """The available pages that it takes to hold these contexts."""
        own = sum(pages_for(each.length) - len(each.page_hashes) for each in contexts)
        shared = {page_hash for each in contexts for page_hash in each.page_hashes}
        return own + sum(each not in self._page_of or self._page_of[each] in self._evictable for each in shared)

    def allocate(self, page_hash: bytes | None = None) -> int:
        """A reference to the page with this hash if there is one, else to a new page."""
        if page_hash in self._page_of:
            page = self._page_of[page_hash]
            self._evictable.pop(page, None)
        else:
            page = self._take_blank()
            if page_hash:
                self._page_of[page_hash], self._hash_of[page] = page, page_hash
        self._references[page] += 1
        return page

    def touch(self, page_hashes: Iterable[bytes]) -> None:
        """Put these pages last in line for eviction."""
        for page_hash in page_hashes:
            if (page := self._page_of.get(page_hash, -1)) in self._evictable:
                self._evictable.move_to_end(page)

    def is_cached(self, page: int) -> bool:
        return page in self._cached

    def is_shared(self, page: int) -> bool:
        return self._references[page] > 1

    def page_with(self, public_end: PublicEnd) -> int | None:
        """A cached page that begins with these tokens."""
        return self._page_with.get(public_end)

    def offer_public_end(self, page: int, public_end: PublicEnd) -> None:
        """The newest page to hold it is kept, since that will be evicted last."""
        if page in self._cached and self._public_end_in.setdefault(page, public_end) == public_end:
            self._page_with[public_end] = page

    def publish(self, page: int, page_hash: bytes) -> None:
        """Offer a page whose content is complete and certain to other contexts."""
        if self._page_of.setdefault(page_hash, page) == page:
            self._hash_of[page] = page_hash
            self._cached.add(page)

    def free(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # a prefix is worth more than what follows it, so it is evicted later
            self._references[page] -= 1
            if self._references[page] == 0:
                if page in self._cached:
                    self._evictable[page] = None
                else:
                    self._forget(page)

    def _take_blank(self) -> int:
        if not self._blank and self.untouched:
            page, self.untouched = self.untouched[0], self.untouched[1:]
            return page
        if not self._blank:
            oldest, _ = self._evictable.popitem(last=False)
            self._forget(oldest)
        return self._blank.pop()

    def _forget(self, page: int) -> None:
        if page_hash := self._hash_of.pop(page, None):
            del self._page_of[page_hash]
        if (public_end := self._public_end_in.pop(page, None)) and self._page_with.get(public_end) == page:
            del self._page_with[public_end]
        self._cached.discard(page)
        self._blank.append(page)


class PrivatePagePool(PagePool):
    """Pages that only count memory, for a runner whose contexts each keep a cache of their own."""

    shares_pages = False

    def pages_needed(self, contexts: Sequence[Context]) -> int:
        return sum(pages_for(each.length) for each in contexts)

    def allocate(self, page_hash: bytes | None = None) -> int:
        return super().allocate()

    def publish(self, page: int, page_hash: bytes) -> None:
        """No other context can use what a page stands for."""
