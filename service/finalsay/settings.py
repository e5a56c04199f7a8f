"""Settings, read from FINALSAY_* environment variables."""

from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    DirectoryPath,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from finalsay.errors import InvalidInput
from finalsay.text import get_validation_message

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def _split_on_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def validate_secure_url(url: str) -> str:
    """Return `url` if it uses HTTPS, or HTTP on a loopback host."""
    parts = urlsplit(url)
    schemes = ("https", "http") if parts.hostname in _LOOPBACK_HOSTS else ("https",)
    if parts.scheme not in schemes or not parts.hostname:
        raise ValueError("the address must start with https://")
    return url


def _validate_networks(proxies: list[str]) -> list[str]:
    """Reject host names and malformed networks, which uvicorn would never match."""
    for proxy in proxies:
        if proxy != "*":
            ip_network(proxy)
    return proxies


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split_on_commas)]
LogLevel = Annotated[Literal["info", "warning", "error"], BeforeValidator(str.lower)]


class Settings(BaseSettings):
    """The process configuration. `make docs` copies each field's docstring to the manual."""

    model_config = SettingsConfigDict(env_prefix="FINALSAY_", env_ignore_empty=True, frozen=True)

    home: Path = Path(".finalsay")
    """The directory of the SQLite database, and of the audits' cache on either database."""
    database_url: SecretStr | None = None
    """`postgresql://USER:PASSWORD@HOST/DATABASE`, used instead of SQLite. The password may come
    from `PGPASSWORD`, and libpq's parameters, such as those for TLS, go in the query.
    """
    signing_key: SecretStr | None = Field(None, min_length=32)
    """A secret of 32 characters or more that signs checkpoints. If it is not set, a secret kept in
    the database signs them.
    """
    lock_timeout_seconds: float = Field(15, gt=0)
    """How long a write waits for another process's lock before it is a 503."""
    # At least 3, because one attempt at a PostgreSQL lock waits for up to 2 seconds.
    database_timeout_seconds: float = Field(15, ge=3)
    """How long PostgreSQL may be silent during a call before it is a 503. At least 3."""
    cors_origins: CommaList = []
    """Sites whose pages may call the API, such as `https://desk.example`."""
    catalog_directory: DirectoryPath | None = None
    """A directory of PO files that correct a bundled language or add one."""
    audits_in_process: bool = False
    """Runs audits in the worker itself. It saves memory, but an audit then slows deciding."""
    check_seconds: float = Field(10, gt=0)
    """How often a server checks whether a program's monitors are due."""

    log_level: LogLevel = "info"
    """`info` logs every request; `warning` and `error` do not."""
    trusted_proxies: Annotated[CommaList, AfterValidator(_validate_networks)] = ["127.0.0.1", "::1"]
    """Addresses or networks whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed."""
    requests_per_minute: int = Field(6_000_000, ge=1, le=10**12)
    """The rate limit for each key or token subject, in each worker."""
    failed_sign_ins_per_minute: int = Field(20, ge=1, le=10**12)
    """The limit on failed sign-ins from each address, in each worker."""
    shutdown_delay_seconds: int = Field(0, ge=0)
    """How long to accept requests after SIGTERM, while a load balancer catches up."""
    shutdown_timeout_seconds: int = Field(30, ge=1)
    """How long accepted requests then have to finish."""

    oidc_issuer: Annotated[str, AfterValidator(validate_secure_url)] | None = None
    """Turns on sign-on. It must equal the tokens' `iss`, and start with `https://` except on
    loopback.
    """
    oidc_audience: str | None = None
    """Required with the issuer. A token's `aud` must include it."""
    oidc_name_claim: str = "sub"
    """The claim that names the caller, and is a counselor's id. Choose one that users cannot edit.
    Of several claims, the first that a token has is used.
    """
    oidc_roles_claim: str = "roles"
    """The claim that holds a list of groups, or one group as a text. Only `scope` and `scp` are
    split at spaces. Dots lead into nested claims: `realm_access.roles`.
    """
    oidc_role_map: str | None = None
    """Required with the issuer. `VALUE=ROLE` pairs, such as `caseworkers=counselor,audit=auditor`.
    Only these values give roles. A value may hold commas: `CN=Staff,DC=agency=counselor`.
    """
    oidc_program_claim: str | None = None
    """A claim that every token must then have: one program's name, or `*` for all."""
    oidc_office_claim: str | None = None
    """A claim that every counselor's token must then have: the only office in which they may
    assess.
    """
    oidc_client_id: str | None = None
    """The console's client id at the provider. It adds **Use your work account** to the sign-in
    page.
    """
    oidc_client_secret: SecretStr | None = None
    """That client's secret, unless it is a public client."""
    oidc_scopes: str = "openid profile"
    """The scopes that the console asks for. Add the one that releases the roles claim, if your
    provider has one.
    """
    oidc_session_minutes: int = Field(60, ge=1, le=480)
    """How long a sign-in with a work account lasts, at most 480. A role that the provider withdraws
    still works until then.
    """

    @model_validator(mode="after")
    def _validate_oidc_settings(self) -> Self:
        if bool(self.oidc_issuer) != bool(self.oidc_audience):
            raise ValueError(
                "Set both FINALSAY_OIDC_ISSUER and FINALSAY_OIDC_AUDIENCE, or neither."
            )
        if self.oidc_client_id and not self.oidc_issuer:
            raise ValueError("FINALSAY_OIDC_CLIENT_ID needs FINALSAY_OIDC_ISSUER.")
        return self


def read_settings() -> Settings:
    """Read the settings from the environment.

    Raises:
        InvalidInput: If a variable is invalid. The message names it.
    """
    try:
        return Settings()
    except ValidationError as error:
        detail = error.errors()[0]
        prefix = f"FINALSAY_{str(detail['loc'][0]).upper()}: " if detail["loc"] else ""
        raise InvalidInput(f"{prefix}{get_validation_message(detail)}") from None
