"""What goes over the wire. Pydantic only, so that the client stays light."""
