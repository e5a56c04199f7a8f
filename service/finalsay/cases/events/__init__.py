"""The events of a case, each declared once as an `EventDefinition`.

To add an event, name it in `schemas.entry_kinds`, declare it in this package and list it in
`catalog`. The case fold, the columnar projection, the event feed, the case history and retention
all read the declaration.

Every later release must read the stored bodies, so keys can be added but never changed. Levels are
stored by name, and times as microseconds since the Unix epoch.
"""
