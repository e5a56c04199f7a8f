"""Per-caller rate limits. Each server process keeps its own counts."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable

from finalsay.errors import RateLimited

MAX_CACHED_CALLERS = 10_000


class RateLimitExceeded(RateLimited):
    """A rate limit was exceeded. `retry_after` is the delay in whole seconds."""

    def __init__(self, message: str, delay_seconds: float) -> None:
        self.retry_after = math.ceil(delay_seconds)
        super().__init__(f"{message} Try again in {self.retry_after} s.")


class RateLimiter:
    """A token bucket for each caller, refilled at `per_minute`. Not thread-safe.

    Beyond MAX_CACHED_CALLERS buckets, the least recently used is evicted.
    """

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute = per_minute
        self._clock = clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._buckets)

    def is_exhausted(self, caller: str) -> bool:
        """Return whether `caller` has no token left, without consuming one."""
        return self._count_tokens(caller, self._clock()) < 1

    def consume_token(self, caller: str) -> float:
        """Consume a token and return 0, or return the seconds until one is available."""
        now = self._clock()
        token_count = self._count_tokens(caller, now)
        if token_count < 1:
            return (1 - token_count) * 60 / self.per_minute
        self._buckets[caller] = (token_count - 1, now)
        self._buckets.move_to_end(caller)
        if len(self._buckets) > MAX_CACHED_CALLERS:
            self._buckets.popitem(last=False)
        return 0

    def _count_tokens(self, caller: str, now: float) -> float:
        token_count, updated_at = self._buckets.get(caller, (self.per_minute, now))
        return min(self.per_minute, token_count + (now - updated_at) * self.per_minute / 60)
