"""Message catalogs, and numbers and dates in the active language."""

from finalsay.i18n.translation import N_, gettext, ngettext

__all__ = ["N_", "gettext", "ngettext"]
