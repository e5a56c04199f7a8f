"""An OpenID Connect provider on loopback: discovery, published keys and tokens."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

AUDIENCE = "finalsay"
IDENTITY_ROLE_MAP = "counselor=counselor,auditor=auditor,admin=admin"
KEY_GENERATORS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class LocalProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.discovery = {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys"}
        self.discovery |= {
            f"{name}_endpoint": f"{self.issuer}/{name}" for name in ("authorization", "token")
        }
        self.token_response = 400, {}
        self.keys = {}
        self.fetch_count = 0
        self.down = False
        self.request_received, self.may_respond = threading.Event(), threading.Event()
        self.may_respond.set()
        self.add_key("first")
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *_):
        self.may_respond.set()
        self.shutdown()
        self.server_close()

    def add_key(self, key_id, algorithm="ES256"):
        self.keys[key_id] = (KEY_GENERATORS[algorithm](), algorithm)

    def build_claims(self, **changes):
        defaults = {"iss": self.issuer, "aud": AUDIENCE, "sub": "k1", "roles": ["counselor"]}
        claims = {**defaults, "exp": time.time() + 600, **changes}
        return {name: value for name, value in claims.items() if value is not None}

    def issue_token(self, key_id="first", header=(), **changes):
        key = jwt.Key.load(*self.keys[key_id])
        return jwt.encode(
            self.build_claims(**changes), key, headers={"kid": key_id, **dict(header)}
        )

    def list_public_keys(self):
        return [
            jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), True) | {"kid": key_id}
            for key_id, (key, algorithm) in self.keys.items()
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, for_keys = self.server, self.path == "/keys"
        provider.fetch_count += not for_keys
        provider.request_received.set()
        provider.may_respond.wait(10)
        self.send_response(503 if provider.down else 200)
        self.end_headers()
        reply = {"keys": provider.list_public_keys()} if for_keys else provider.discovery
        self.wfile.write(json.dumps(reply).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        status, reply = self.server.token_response
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass
