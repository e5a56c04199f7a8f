# /// script
# requires-python = ">=3.15"
# dependencies = ["oidc-provider-mock==0.4.8", "authlib==1.8.0"]
# ///
"""Run a third-party OpenID Connect provider, and print its port. It stops when stdin closes.

The provider fails with the Authlib release that finalsay uses, so `uv run --script` gives it an
environment of its own. Each argument is a JSON object with one user's claims.
"""

import json
import sys

from oidc_provider_mock import User, run_server_in_thread

users = [User(sub=claims.pop("sub"), claims=claims) for claims in map(json.loads, sys.argv[1:])]
with run_server_in_thread(require_nonce=True, user_claims=users) as server:
    print(server.server_port, flush=True)
    sys.stdin.read()
