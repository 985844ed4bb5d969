"""Which blocks of the docs are left out, what each page takes its reader to have, and what it should print."""

from tests.docs.reader import LANGUAGES
from tests.support.examples import blocks

_SUITE = "runs the test suite itself"
_BENCHMARK = "is a benchmark or a long run"
_SDKS = "installs from a package index; tests/node/test_sdks.py runs it"
_ADAPTERS = "needs packages from npm; tests/node/test_adapters.py runs it"
_HELM = "is values for Helm; tests/deploy/test_chart.py renders it"

NOT_RUN = {
    ("adapters.md", "createOpenAI"): _ADAPTERS,
    ("adapters.md", "setGlobalDispatcher"): _ADAPTERS,
    ("adapters.md", "HttpAgent"): _ADAPTERS,
    ("../README.md", "python3 dev serve"): "installs from the package index, and " + _SUITE,
    ("cluster.md", "--no-http"): "needs a cluster",
    ("coding-agent.md", "Fix it."): "needs a real model; tests/tools/test_coding_agent.py scripts one",
    ("deploy.md", "docker build"): "needs Docker",
    ("deploy.md", "helm install"): "needs a Kubernetes cluster",
    ("deploy.md", "image:"): _HELM,
    ("deploy.md", "ingress:"): _HELM,
    ("model-checks.md", "tests.tasks"): "needs a real model",
    ("performance.md", "--baseline"): _BENCHMARK,
    ("performance.md", "tests.bench.verbs"): _BENCHMARK,
    ("performance.md", "tests.bench.scale"): _BENCHMARK,
    ("sdks.md", "openapi-python-client generate"): _SDKS,
    ("sdks.md", "from axlr_sdk import"): _SDKS,
    ("sdks.md", "npm init"): _SDKS,
    ("sdks.md", "createClient"): _SDKS,
    ("sdks.md", "npx tsc"): _SDKS,
    ("sdks.md", "pytest -m node"): _SUITE,
    ("search.md", "type: local-embeddings"): "needs the local-embeddings extra, which the tests do not install",
    ("search.md", "tests.bench.search"): _BENCHMARK,
    ("serve.md", "axlr-serve --dev"): "serves until it is stopped; every page is followed against this server",
    ("testing.md", "python3 dev test"): _SUITE,
    ("testing.md", "def test_"): "is a test, and needs the suite's fixtures",
    ("testing.md", "tests.faults.survival"): _BENCHMARK,
    ("testing.md", "tests.mutation"): _BENCHMARK,
    ("testing.md", "-m live"): "needs a real model",
    ("windows.md", "python dev serve"): "needs Windows",
    ("windows.md", "python dev test"): _SUITE,
    ("windows.md", "axlrctl run"): "needs Windows; tests/windows/test_server.py runs it",
}
"""A page and some words that only one of its blocks holds, with the reason why that block cannot run here."""

_CERTIFICATES = 'cp "$(dirname "$AXLR_CA_FILE")"/*.crt "$AXLR_KEY_FILE" .'
_SHOP = """
git init -q ~/shop && echo 'A shop' > ~/shop/README.md && git -C ~/shop add .
git -C ~/shop -c user.name=A -c user.email=a@example.com commit -qm Begin
"""

GIVEN = {
    "../README.md": 'ln -s "$(python -c "import sys; print(sys.prefix)")" .venv',
    "axlrctl.md": f"{_CERTIFICATES}; mv admin.crt alice.crt; mv admin.key alice.key",
    "backups.md": """jq '.database_url = env.DATABASE_URL' "$AXLR_CONFIG" > postgres.yaml""",
    "coding-agent.md": _SHOP,
    "embedding.md": """
        jq '.api_listen = "127.0.0.1:0" | .probe_listen = .api_listen | .state_dir += "-embedded"' \\
            "$AXLR_CONFIG" > service.yaml
    """,
    "mcp-servers.md": """
        mkdir -p /srv/manuals /usr/local/bin/ /etc/axlr/kmp
        cp /bin/true /usr/local/bin/mcp-server-filesystem; cp /bin/true /usr/local/bin/kmp-mcp
        cp "$AXLR_CA_FILE" /etc/axlr/kmp/ca.crt
        cp "$AXLR_CERT_FILE" /etc/axlr/kmp/tls.crt; cp "$AXLR_KEY_FILE" /etc/axlr/kmp/tls.key
    """,
    "model-checks.md": """
        jq '.providers = [{id: "local", type: "openai-completions", base_url: env.PROVIDER_URL}]
            | .models = [{id: "qwen", provider: "local", provider_model_id: env.MODEL}]
            | .defaults.model = "qwen"' "$AXLR_CONFIG" > changed && mv changed "$AXLR_CONFIG"
    """,
    "python.md": _CERTIFICATES,
    "sandbox.md": "mkdir -p /home/build/.cargo/bin",
    "single-sign-on.md": _CERTIFICATES,
    "workspaces.md": _SHOP,
}
"""Shell commands that run before the page's. As in its blocks, paths such as /srv lead into the test's own folder.

They may use DATABASE_URL, an empty PostgreSQL database, and PROVIDER_URL, a simulated provider that serves MODEL.
"""

PRINTS = {
    "../README.md": ["+Hello", "The call succeeded", "event: approval.required", "event: turn.completed", "succeeded"],
    "adapters.md": ["Buy milk.", "The call succeeded"],
    "agents.md": ["coder", "# Sample workspace", "# Sample workspace"],
    "approvals.md": ["+Hello", "draft.txt"],
    "attachments.md": ['I was given "sales.csv"', 'I was given "notes.txt"'],
    "axlrctl.md": ["# Sample workspace", "1 1 6 greeting.txt", "Buy milk.", "prod"],
    "backups.md": ["monday.axlr", "Restored", "Copied", "Intact"],
    "conversations.md": ["shipped", "The call succeeded:\nShip it"],
    "delegation.md": ["reviewer wants local_read", "# Sample workspace"],
    "embedding.md": ["[demo", "501"],
    "grpc.md": ["turn.completed\ncomplete\n"],
    "identity.md": ["session_client", "[demo", "/srv/tls/clients/ci.crt", "Revoked ci"],
    "mcp.md": ["turn.completed\ncomplete\n"],
    "model-checks.md": ["It answers from the call's result."] * 2,
    "operations.md": ["notes.txt", "Intact"],
    "permissions.md": ["# Sample workspace", "permission_denied"],
    "products.md": ["Looked up A1", "Asking a person about refund", "Refunded 1999 cents of A1", "Reply("],
    "python.md": ["# Sample workspace", "refunded 20", "Buy milk.", "complete Notes", "\nadmin\n"],
    "rest.md": ["event: turn.completed", "Buy milk.", '{"status_code":200,"request_id":"demo-1"'],
    "sandbox.md": ["made.txt", "/usr/made.txt"],
    "search.md": ["Water the plants."],
    "sessions.md": ["The call succeeded:\nShip it", "local_write"],
    "single-sign-on.md": ["Signed in as sso:ann", "[demo", '"principal_id":"sso:ann"', "sso:ann\n"],
    "structured-output.md": ["billing\n", '"billing"'],
    "tools.md": ["Buy milk.", "+Buy tea.", "The call succeeded"],
    "workspaces.md": ["The call succeeded", "All tests pass"],
}
"""Text that the page's blocks print, in this order."""


def reason_not_run(block):
    return next((why for (page, words), why in NOT_RUN.items() if page == block.page and words in block.text), None)


def runnable(page):
    return [block for block in blocks(page) if block.language in LANGUAGES and not reason_not_run(block)]
