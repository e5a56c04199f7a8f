"""The HTTP API: a transport over the use cases, with no business rules."""
