"""Wiring: build the service and the ASGI application, and serve it."""
