"""schemathesis, on the served document."""

import pytest

pytestmark = pytest.mark.node

SETTINGS = """
[checks]
# A server that has no local engine or workspace index answers 501 to their verbs.
not_a_server_error.expected-statuses = ["2xx", "4xx", "501"]
# A request can fit its schema and still name a model, cursor or tool that does not exist.
positive_data_acceptance.enabled = false
# It cannot leave a client certificate out.
ignored_auth.enabled = false

[parameters]
"path.session_id" = "{session_id}"
"path.call_id" = "{call_id}"

# JSON-RPC reports a bad request inside a 200.
[[operations]]
include-path = "/mcp"
checks.negative_data_rejection.enabled = false
"""


@pytest.mark.timeout(400)
def test_schemathesis_finds_no_fault(server, run, tmp_path):
    paused = server.api().post("/v1/prompt", {"prompt": "read notes.txt"})
    (tmp_path / "schemathesis.toml").write_text(SETTINGS.format_map(paused["pending"][0]))
    ca, certificate, key = server.identity()
    output = run(
        *("schemathesis", "run", f"{server.url}/v1/openapi.json", f"--url={server.url}"),
        *(f"--tls-verify={ca}", f"--request-cert={certificate}", f"--request-cert-key={key}"),
        # The probes are on another listener, and the typed operations share their schemas with the REST routes.
        *("--exclude-tag=probes", "--exclude-operation-id-regex=^invoke(?!Operation|CreateSession|StartTurn)"),
        *("--phases=coverage,fuzzing", "--max-examples=5", "--seed=1", "--generation-database=none", "--no-shrink"),
    )
    assert " passed" in output
    assert [record for record in server.log() if record["level"] == "error"] == []
