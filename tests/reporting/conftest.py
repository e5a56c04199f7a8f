from tests.console.conftest import audited

__all__ = ["audited"]
