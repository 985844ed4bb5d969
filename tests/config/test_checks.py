from pathlib import Path

import pytest

import axlr
from axlr.auth.issuing import init_authority
from axlr.config import ConfigError, parse_config

DEMO = {"id": "demo", "type": "demo"}
MODEL = {"id": "m", "provider": "demo", "provider_model_id": "m", "context_window_tokens": 100}
EMBEDDING = {"id": "e", "provider": "demo", "provider_model_id": "e", "dimensions": 3}


def test_defaults_are_filled_in_at_every_depth(document):
    config = parse_config(document | {"workspace": Path(document["workspace"]), "$schema": "config.schema.json"})
    assert (config.runs.max_steps, config.tools.web_read.allow_networks, config.tools.sandbox.read) == (100, [], [])
    assert (config.providers, config.models, config.time_zone) == ([], None, "UTC")
    assert config.workspace == document["workspace"]


def test_one_start_lists_faults_of_every_kind(document, faults):
    del document["made"]
    assert faults(
        workspace="work",
        client_ca_file="/no/such/ca.crt",
        probe_listen="0.0.0.0:8081",
        run={},
        limits={"streams": "many", "streams_per_principal": 0},
        kmp=True,
        providers=[DEMO, {"id": "b", "type": "openai"}, 3],
        models=[MODEL | {"provider": "gone"}],
        tools={"sandbox": False, "permissions": {"local_read": {"allow": [{"field": "path", "litral": "a"}]}}},
        mcp_servers={"a": {"type": "http"}, "b": {"type": "sse"}, "c": {"url": "http://c.test"}, "d e": {}},
        workers={"batch": {"run": 1}},
    ) == {
        "made": "is required",
        "workspace": '"work" must be an absolute path',
        "client_ca_file": '"/no/such/ca.crt" does not exist',
        "probe_listen": "must be a loopback address, because probes are not authenticated",
        "run": "is an unknown key; did you mean runs?",
        "limits.streams": "must be a whole number",
        "limits.streams_per_principal": "must be at least 1",
        "kmp": "must be a mapping or false",
        "providers[1].type": "must be one of openai-completions, openai-responses, anthropic-messages, "
        "openai-codex, opencode-go, demo, local-embeddings",
        "providers[2]": "must be a mapping",
        "models[0].provider": '"gone" is not a configured provider (configured: "demo", "b")',
        "tools.sandbox": 'must be a mapping or "off"',
        "tools.permissions.local_read.allow[0].litral": "is an unknown key; did you mean literal?",
        "tools.permissions.local_read.allow[0]": "needs exactly one of literal and regex",
        "mcp_servers.a.url": "is required",
        "mcp_servers.b.type": 'must be "stdio" or "http"',
        "mcp_servers.c.type": "is required",
        'mcp_servers["d e"].type': "is required",
        'mcp_servers["d e"]': "as a name, must match ^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$",
        "workers.batch.run": "as a name, must be one of runs, search, maintenance",
    }


@pytest.mark.parametrize(
    ("provider", "keys"),
    [
        ({"type": "openai-completions", "base_url": " "}, {"base_url"}),
        ({"type": "openai-completions", "base_url": "localhost:8000"}, {"base_url"}),
        ({"type": "openai-responses", "account_id": "a"}, {"account_id"}),
        ({"type": "openai-responses", "key": "two\nlines", "headers": {"A": "b\r\nC: d"}}, {"key", "headers.A"}),
        ({"type": "anthropic-messages", "local_engine": "ollama"}, {"base_url"}),
        ({"type": "openai-codex", "base_url": "https://a.test", "key": ""}, {"base_url", "key", "account_id"}),
        ({"type": "opencode-go", "base_url": "https://a.test"}, {"base_url", "key"}),
        ({"type": "demo", "key": "k", "base_url": "https://a.test"}, {"base_url", "key"}),
    ],
)
def test_each_type_of_provider_has_its_own_rules(provider, keys, faults):
    assert set(faults(providers=[{"id": "p"} | provider])) == {f"providers[0].{key}" for key in keys}


def test_a_blank_key_means_keyless(document):
    provider = {"id": "p", "type": "anthropic-messages", "key": "{env:NO_SUCH_KEY:-}", "base_url": ""}
    [parsed] = parse_config(document | {"providers": [provider]}).providers
    assert (parsed.key, parsed.base_url) == (None, None)


def clauses(kind, clause):
    return {"tools": {"permissions": {"local_read": {kind: [clause]}}}}


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({"api_listen": "8443"}, "api_listen"),
        ({"api_listen": "127.0.0.1:65536"}, "api_listen"),
        ({"api_listen": "0.0.0.0:9000", "probe_listen": "localhost:9000"}, "probe_listen"),
        ({"api_listen": "[::1]:9000", "grpc_listen": "[::1]:9000"}, "grpc_listen"),
        ({"providers": [DEMO, DEMO]}, "providers[1].id"),
        ({"models": [MODEL], "defaults": {"title_model": "n"}}, "defaults.title_model"),
        ({"providers": [], "defaults": {"model": "m"}}, "defaults.model"),
        ({"models": [MODEL | {"compaction_threshold_tokens": 101}]}, "models[0].compaction_threshold_tokens"),
        ({"models": [MODEL | {"system_prompt_file": "/no/such.md"}]}, "models[0].system_prompt_file"),
        (
            {"models": [MODEL | {"reasoning": {"effort_levels": ["low"], "default_effort": "high"}}]},
            "models[0].reasoning.default_effort",
        ),
        ({"embedding_models": [EMBEDDING]}, "embedding_models[0].provider"),
        ({"search": {"embedding_model": "e"}}, "search.embedding_model"),
        ({"tools": {"web_read": {"allow_networks": ["10.0.0.1/8"]}}}, "tools.web_read.allow_networks[0]"),
        ({"tools": {"sandbox": {"read": ["~/.cargo"]}}}, "tools.sandbox.read[0]"),
        (clauses("allow", {"all_fields": True, "literal": "a"}), "tools.permissions.local_read.allow[0].all_fields"),
        (clauses("reject", {"literal": "a"}), "tools.permissions.local_read.reject[0]"),
        (clauses("reject", {"field": "a", "literal": "a", "regex": "a"}), "tools.permissions.local_read.reject[0]"),
        ({"mcp_servers": {"a": {"type": "stdio", "command": "./a"}}}, "mcp_servers.a.command"),
        ({"webhooks": [{"url": "http://a.test", "secret": "?", "events": ["turn.completed"]}]}, "webhooks[0].secret"),
        (
            {"webhooks": [{"url": "http://a.test", "secret": f"whsec_{'A' * 31}=", "events": ["turn.completed"]}]},
            "webhooks[0].secret",
        ),
        ({"database_url": "mysql://db.test/axlr"}, "database_url"),
        ({"workers": {"web": {"runs": 1}}}, "workers.web"),
        ({"time_zone": "Europe"}, "time_zone"),
    ],
)
def test_a_setting_that_cannot_work_is_the_only_fault(settings, path, faults):
    assert list(faults(**{"providers": [DEMO]} | settings)) == [path]


def test_a_key_file_and_two_engines_make_a_whole_configuration(document, engine, tmp_path):
    key_file = tmp_path / "key"
    key_file.write_bytes(b"\xef\xbb\xbfsk-or-12345\r\n")
    config = parse_config(document | {"model_api_key_file": key_file, "kmp": engine, "made": engine})
    [provider] = config.providers
    assert (provider.id, provider.base_url, provider.key) == (
        "openrouter",
        "https://openrouter.ai/api/v1",
        "sk-or-12345",
    )
    assert config.redact("sk-or-12345") == "[redacted]"
    private = {str(path.relative_to(tmp_path)) for path in config.private_paths}
    assert private == {"state", "tls/server.key", "tls/principals.json", "key", "engine"}


def test_files_that_exist_but_cannot_serve_are_refused(faults, engine, tmp_path):
    init_authority(tmp_path / "other")
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "engine/tls.key").unlink()
    found = faults(
        server_key_file=tmp_path / "other/server.key",
        client_ca_file=tmp_path / "blank",
        principals_file=tmp_path / "blank",
        model_api_key_file=tmp_path / "blank",
        state_dir=tmp_path / "blank",
        kmp=engine,
    )
    assert "not the unencrypted PEM key of the certificate" in found.pop("server_key_file")
    assert "no valid PEM certificate" in found.pop("client_ca_file")
    assert "not valid JSON" in found.pop("principals_file")
    assert "is empty" in found.pop("model_api_key_file")
    assert "is not a directory" in found.pop("state_dir")
    assert found == {"kmp.tls_dir": "has no readable tls.key"}


def test_nothing_that_the_server_trusts_may_lie_in_the_workspace(faults, engine, tmp_path):
    found = faults(
        workspace=tmp_path,
        kmp=engine,
        mcp_servers={"a": {"type": "stdio", "command": f"{tmp_path}/a", "env": {"A": f"{{path:{tmp_path}/adapter}}"}}},
    )
    tls = {"server_cert_file", "server_key_file", "client_ca_file", "principals_file"}
    assert set(found) == tls | {
        "state_dir",
        "kmp.tls_dir",
        "kmp.command",
        "mcp_servers.a.command",
        "mcp_servers.a.env.A",
    }
    assert all("inside the workspace" in cause for cause in found.values())


def test_a_link_into_or_out_of_the_workspace_counts(faults, tmp_path):
    (tmp_path / "workspace/out").symlink_to(tmp_path / "tls")
    (tmp_path / "in").symlink_to(tmp_path / "workspace")
    found = faults(client_ca_file=tmp_path / "workspace/out/ca.crt", state_dir=tmp_path / "in/state")
    assert set(found) == {"client_ca_file", "state_dir"}


def test_the_workspace_may_not_hold_the_servers_code(faults):
    assert "server's own code" in faults(workspace=Path(axlr.__file__).parent.parent)["workspace"]


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


@pytest.mark.slow
def test_no_wrong_value_at_any_key_gives_anything_but_a_list_of_faults(document, engine):
    reasoning = {"effort_levels": ["low"], "default_effort": "low"}
    whole = document | {
        "kmp": engine,
        "providers": [{"id": "demo", "type": "openai-completions", "base_url": "http://a.test", "headers": {"A": "b"}}],
        "models": [MODEL | {"max_output_tokens": 1, "reasoning": reasoning}],
        "defaults": {"model": "m"},
        "embedding_models": [dict(EMBEDDING)],
        "search": {"embedding_model": "e"},
        "tools": {
            "permissions": {"local_read": {"allow": [{"field": "path", "literal": "a"}]}},
            "sandbox": {"read": ["/opt"]},
            "web_read": {"allow_networks": ["10.0.0.0/8"]},
        },
        "mcp_servers": {"a": {"type": "stdio", "command": "a"}, "b": {"type": "http", "url": "http://b.test"}},
        "webhooks": [{"url": "http://a.test", "secret": "whsec_" + "A" * 32, "events": ["turn.completed"]}],
        "tracing": {"otlp_endpoint": "http://a.test", "headers": {"A": "b"}},
        "workers": {"batch": {"runs": 1}},
        "time_zone": "UTC",
    }
    parse_config(whole)
    for holder, key in list(slots(whole)):
        right = holder[key]
        for wrong in (None, 2**70, [[None]], {"7": [None]}, "/" + "x" * 5000 + "\0"):
            holder[key] = wrong
            with pytest.raises(ConfigError):
                parse_config(whole)
        holder[key] = right
