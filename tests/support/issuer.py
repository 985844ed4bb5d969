"""An OpenID Connect issuer on loopback, whose keys and tokens a test controls."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from axlr.config.principals import ROLES

AUDIENCE = "https://axlr.example.com"


def new_signing_key():
    return ec.generate_private_key(ec.SECP256R1())


BAD_TOKENS = {
    "has expired": [{"life": -1}, {"life": -3600}],
    "not valid yet": [{"nbf": 2**32}, {"iat": 2**32}],
    "another audience": [{"aud": "other"}, {"aud": ["one", "two"]}],
    "not configured": [{"iss": "https://other.example.com"}, {"iss": None}, {"iss": ["a"]}],
    "lacks the claim": [{"exp": None}, {"sub": None}, {"aud": None}],
    "no valid signature": [
        {"key": new_signing_key()},
        {"header": {"kid": "unknown"}},
        {"key": "s" * 32, "alg": "HS256"},
        {"key": "", "alg": "none"},
    ],
    "malformed": [{"sub": 7}, {"exp": "soon"}, {"exp": float("inf")}, {"exp": float("nan")}, {"nbf": []}],
    "unusable sub": [{"sub": ""}, {"sub": "a\nb"}, {"sub": "a" * 256}, {"sub": "\ud800"}],
    "larger than": [{"padding": "x" * 20_000}],
}
"""By a few words of the refusal, the arguments of `Issuer.token` that earn it."""


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Issuer:
    """`keys` are those that it publishes, by id. `grants` answers the token endpoint's form.

    `authorize` is given the query of a browser's sign-in, and returns the query to send it back with.
    """

    def __init__(self):
        self.keys, self.down, self.requests, self.grants = {"first": new_signing_key()}, False, [], None
        self.authorize = None
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
                issuer.requests.append(self.path)
                if self.path.startswith("/authorize?"):
                    return self.send_back(dict(parse_qsl(urlsplit(self.path).query)))
                document = {"error": "down"} if issuer.down else issuer._document(urlsplit(self.path).path, form)
                self.send_response(
                    503 if issuer.down or self.command == "CONNECT" else 400 if "error" in list(document) else 200
                )
                self.send_header("Access-Control-Allow-Origin", "*")
                self.end_headers()
                return self.wfile.write(document if isinstance(document, bytes) else json.dumps(document).encode())

            def send_back(self, query):
                self.send_response(302)
                self.send_header("Location", f"{query['redirect_uri']}?{urlencode(issuer.authorize(query))}")
                self.end_headers()

            do_GET = do_POST = do_CONNECT = answer

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def entry(self, **settings):
        """For `auth.issuers`. Each role is given by a group of its own name."""
        roles = {role: [role] for role in ROLES}
        return {"id": "sso", "issuer": self.url, "audience": AUDIENCE, "roles": roles} | settings

    def token(self, sub="ann", roles=("session_client",), *, life=3600, key=None, alg="ES256", header=None, **claims):
        """Signed by the newest key. A claim that is None is left out."""
        kid, newest = list(self.keys.items())[-1]
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": sub, "roles": roles, "exp": time.time() + life} | claims
        payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
        return jwt.PyJWS().encode(payload, newest if key is None else key, alg, {"kid": kid} | (header or {}))

    def key_set(self):
        def public(key):
            algorithm = jwt.get_algorithm_by_name("ES256" if isinstance(key, ec.EllipticCurvePrivateKey) else "RS256")
            return algorithm.to_jwk(key.public_key(), as_dict=True)

        return {"keys": [public(key) | {"kid": kid} for kid, key in self.keys.items()]}

    def _document(self, path, form):
        if path == "/keys":
            return self.key_set()
        if path == "/device":
            page = {"verification_uri": f"{self.url}/confirm", "expires_in": 60, "interval": 0}
            return {"device_code": "device", "user_code": "ABCD-EFGH"} | page
        if path == "/token":
            return self.grants(form)
        return self.discovery()

    def discovery(self):
        names = {"jwks_uri": "keys", "token_endpoint": "token", "device_authorization_endpoint": "device"}
        names["authorization_endpoint"] = "authorize"
        return {"issuer": self.url} | {name: f"{self.url}/{end}" for name, end in names.items()}
