"""Parse FINALSAY_OIDC_ROLE_MAP, which maps the provider's groups to finalsay roles."""

from finalsay.auth.roles import Role
from finalsay.errors import InvalidInput
from finalsay.settings import Settings

# The attribute types of an LDAP distinguished name, such as CN=Staff,OU=Groups,DC=agency.
_LDAP_ATTRIBUTE_TYPES = {"cn", "ou", "dc", "o", "c", "l", "st", "uid"}
_FORMAT_HINT = (
    "FINALSAY_OIDC_ROLE_MAP must look like caseworkers=counselor,audit=auditor. "
    f"The roles are: {', '.join(Role)}."
)


def parse_role_map(settings: Settings) -> list[tuple[str, Role]]:
    """Return the (claim value, role) pairs. A claim value may contain commas.

    Raises:
        InvalidInput: If the map is malformed, or is unset while an issuer is configured.
    """
    if settings.oidc_role_map is None:
        if settings.oidc_issuer:
            raise InvalidInput(
                "Sign-on needs a role map, or another application's admin would be ours too. "
                f"{_FORMAT_HINT} If the claim holds our own role names, map each to itself."
            )
        return []
    pairs, pending_parts = [], []
    for part in settings.oidc_role_map.split(","):
        value, separator, role = part.rpartition("=")
        if not separator or value.strip().lower() in _LDAP_ATTRIBUTE_TYPES:
            pending_parts.append(part)
        elif value.strip() and role.strip() in list(Role):
            pairs.append((",".join([*pending_parts, value]).strip(), Role(role.strip())))
            pending_parts = []
        else:
            raise InvalidInput(_FORMAT_HINT)
    if pending_parts:
        raise InvalidInput(_FORMAT_HINT)
    return pairs
