"""Signing in by redirect, in a browser, over HTTPS behind nginx, with a third-party provider."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from socket import create_connection
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from finalsay.app.service import open_service
from finalsay.app.web import create_app
from finalsay.console import sessions
from finalsay.program import parse_program
from finalsay.registry.programs import apply_program
from finalsay.settings import Settings
from tests.support.browser import launch_chromium, serve_in_thread
from tests.support.postgres import find_free_port
from tests.support.prerequisites import ROOT, skip_missing

PROGRAM = 'name = "toy"\nlevels = ["low", "high"]\ngrants = ["low"]\noutcome.observed = "always"'
USERS = [
    {"sub": "k1", "groups": "Case workers"},
    {"sub": "stranger", "groups": ["admin"]},
]
NGINX = """daemon off; master_process off; pid pid; error_log stderr; events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem;
    location / {{
      proxy_pass {upstream};
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-Proto $scheme;
    }}
  }}
}}"""


@contextmanager
def run_oidc_provider(users):
    """Run the provider in its own environment, and yield its issuer URL."""
    uv, script = (
        Path(sys.executable).with_name("uv"),
        ROOT / "tests/support/oidc_provider_script.py",
    )
    command = [uv, "run", "--quiet", "--python", sys.executable, "--script", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, *map(json.dumps, users)], **pipes) as provider:
        yield f"http://localhost:{int(provider.stdout.readline())}"


@contextmanager
def run_nginx_proxy(upstream, directory):
    if not shutil.which("nginx"):
        skip_missing("nginx on PATH")
    openssl_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout tls.pem -out tls.pem"
    )
    subprocess.run(openssl_command.split(), cwd=directory, check=True, capture_output=True)
    port = find_free_port()
    (directory / "nginx.conf").write_text(NGINX.format(port=port, upstream=upstream))
    with subprocess.Popen(["nginx", "-p", directory, "-c", "nginx.conf"]) as nginx:
        try:
            while nginx.poll() is None:
                with suppress(OSError), create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"https://127.0.0.1:{port}/console"
        finally:
            nginx.terminate()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sign-on")
    with run_oidc_provider(USERS) as issuer:
        settings = Settings(
            home=directory / "home",
            oidc_issuer=issuer,
            oidc_audience="finalsay",
            oidc_client_id="console",
            oidc_client_secret="secret",
            oidc_roles_claim="groups",
            oidc_role_map="Case workers=counselor",
        )
        service = open_service(settings, create=True)
        apply_program(service.registry, parse_program(PROGRAM), actor="test")
        with (
            serve_in_thread(create_app(service)) as upstream,
            run_nginx_proxy(upstream, directory) as url,
            launch_chromium() as browser,
        ):
            yield browser, url


@pytest.fixture
def page(site):
    """At the provider, on the way to a counselor's open cases."""
    browser, url = site
    with browser.new_context(ignore_https_errors=True) as context:
        # The provider's page would fetch a style sheet from the internet.
        context.route(
            lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"), _abort_request
        )
        page = context.new_page()
        page.goto(f"{url}/programs/toy/open")
        page.get_by_role("link", name="Use your work account").click()
        page.wait_for_url("**/authorize?*")
        yield page


def _abort_request(route):
    route.abort()


def test_sign_on_redirects_to_the_requested_page(site, page):
    assert parse_qs(urlsplit(page.url).query)["code_challenge_method"] == ["S256"]
    page.get_by_role("button", name="k1").click()
    page.wait_for_url(f"{site[1]}/programs/toy/open")
    expect(page.get_by_role("banner")).to_contain_text("k1")
    (cookie,) = (
        cookie for cookie in page.context.cookies() if cookie["name"].startswith("finalsay")
    )
    assert (cookie["name"], cookie["secure"]) == (sessions.COOKIE_NAME, True)


@pytest.mark.parametrize(
    ("button", "reason"), [("stranger", "has no role here"), ("Deny", "did not sign you in")]
)
def test_failed_sign_on_shows_the_reason(page, button, reason):
    page.get_by_role("button", name=button).click()
    expect(page.get_by_role("main")).to_contain_text(reason, timeout=30_000)


def test_callback_from_another_sign_on_is_rejected(site, page):
    callback_url = page.request.post(page.url, form={"sub": "k1"}, max_redirects=0).headers[
        "location"
    ]
    page.context.clear_cookies()
    page.goto(f"{site[1]}/sign-on")
    page.goto(callback_url)
    expect(page.get_by_role("main")).to_contain_text("from another sign-in")


def test_sign_on_completes_after_another_was_started(site, page):
    first_provider_url = page.url
    page.goto(f"{site[1]}/sign-on")
    page.goto(first_provider_url)
    page.get_by_role("button", name="k1").click()
    page.wait_for_url(f"{site[1]}/programs/toy/open")
    expect(page.get_by_role("banner")).to_contain_text("k1")
