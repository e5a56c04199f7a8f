"""Consistency of the case event declarations."""

from typing import get_args, get_type_hints

from finalsay.cases.events.catalog import CASE_EVENTS, EVENTS_BY_KIND
from finalsay.schemas.events import EventType


def test_each_kind_is_declared_once():
    assert len(EVENTS_BY_KIND) == len(CASE_EVENTS)


def test_declarations_name_existing_body_keys_and_feed_types():
    for event in CASE_EVENTS:
        declared_keys = {*(event.analytics_columns or ()), event.history_level_key} - {None}
        assert declared_keys <= get_type_hints(event.body_type).keys(), event.kind
        assert event.feed_type in (None, *get_args(EventType)), event.kind


def test_events_that_share_an_analytics_column_give_it_the_same_type():
    type_by_column = {}
    for event in CASE_EVENTS:
        annotations = get_type_hints(event.body_type)
        for column in event.analytics_columns or ():
            python_type, *_ = get_args(annotations[column]) or [annotations[column]]
            assert type_by_column.setdefault(column, python_type) is python_type, column
