"""Derive a program's columnar projection without the cache."""

from finalsay.analytics.cache import FrameCache
from finalsay.analytics.projection import LedgerProjection


def build_uncached_projection(service, program):
    ledger, state = service.ledger, service.registry.load_state(program)
    return LedgerProjection(
        ledger, state, FrameCache(ledger, state, None, ledger.read_head_with_epoch(program))
    )


def read_uncached_rows(service, program):
    projection = build_uncached_projection(service, program)
    return projection.get_rows(projection.position)[0].drop("case_hash")
