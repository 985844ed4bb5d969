# Every configuration that the first release's documentation shows, one YAML document each.
--- # approvals.md
webhooks:
  - url: https://hooks.example.com/axlr
    secret: "{env:AXLR_WEBHOOK_SECRET}"    # whsec_ followed by base64
    events: [approval.required, turn.completed]
--- # cluster.md
database_url: "{env:DATABASE_URL}"    # postgresql://axlr:password@db.internal/axlr?sslmode=verify-full
--- # cluster.md
workers:
  agents: {runs: 200}
  chores: {search: 1, maintenance: 1}
--- # mcp-servers.md
{
  "mcp_servers": {
    "files": {"type": "stdio", "command": "/usr/local/bin/mcp-server-filesystem", "args": ["/srv/manuals"]},
    "tickets": {"type": "http", "url": "https://tickets.example.com/mcp",
                "headers": {"Authorization": "Bearer {env:TICKETS_TOKEN}"}}
  },
  "tools": {"permissions": {"mcp__tickets__search": {"allow": true}}}
}
--- # mcp-servers.md
{"kmp": {"endpoint": "kmp.internal:50054", "server_name": "kmp.internal",
         "tls_dir": "/etc/axlr/kmp", "command": "/usr/local/bin/kmp-mcp"},
 "made": false}
--- # models.md
providers:
  - {id: anthropic, type: anthropic-messages, key: "{env:ANTHROPIC_API_KEY}"}
  - {id: local, type: openai-completions, base_url: "http://127.0.0.1:11434/v1", local_engine: ollama}
models:
  - id: sonnet
    provider: anthropic
    provider_model_id: claude-sonnet-4-6
    context_window_tokens: 200000
    reasoning: {effort_levels: [low, medium, high], default_effort: medium}
    pricing_usd_per_1m: {input: 3, cached_input: 0.3, output: 15}
  - {id: qwen, provider: local, provider_model_id: "qwen3:8b", context_window_tokens: 32768}
defaults: {model: sonnet}
--- # operations.md
tracing:
  otlp_endpoint: http://127.0.0.1:4318/v1/traces
--- # permissions.md
tools:
  allowed: [local_read, local_write, local_edit, local_exec, web_read]
  permissions:
    local_read:
      allow: true
      reject: [{field: path, regex: '(^|/)\.env'}]
    local_edit:
      allow: [{field: path, regex: 'docs/.*\.md'}]
    local_exec:
      allow:
        - {field: command, literal: git status}
        - {field: command, regex: 'git log --oneline -[0-9]+'}
      reject: [{all_fields: true, literal: --force}]
--- # search.md
{"tools": {"allowed": ["local_read", "search_conversations", "conversation_read", "workspace_search"],
           "permissions": {"workspace_search": {"allow": true}}},
 "search": {"workspace": {}}}
--- # search.md
{"providers": [{"id": "openai", "type": "openai-responses", "key": "{env:OPENAI_API_KEY}"}],
 "embedding_models": [{"id": "small", "provider": "openai",
                       "provider_model_id": "text-embedding-3-small", "dimensions": 512}],
 "search": {"embedding_model": "small"}}
--- # search.md
{"providers": [{"id": "demo", "type": "demo"}, {"id": "local", "type": "local-embeddings"}],
 "embedding_models": [{"id": "minilm", "provider": "local",
                       "provider_model_id": "Xenova/all-MiniLM-L6-v2", "dimensions": 384}],
 "search": {"embedding_model": "minilm"}}
--- # serve.md
api_listen: 127.0.0.1:8443
probe_listen: 127.0.0.1:8081
workspace: /srv/work
state_dir: /srv/state
server_cert_file: /srv/tls/server.crt
server_key_file: /srv/tls/server.key
client_ca_file: /srv/tls/ca.crt
principals_file: /srv/tls/principals.json
providers:
  - id: anthropic
    type: anthropic-messages
    key: "{env:ANTHROPIC_API_KEY}"
kmp: false
made: false
--- # tools.md
tools:
  sandbox:
    read: [/home/build/.cargo, /home/build/.rustup]
    write: [/dev/shm]
  exec_env: {RUSTUP_HOME: /home/build/.rustup}
--- # web-read.md
{
  "tools": {
    "allowed": ["local_read", "web_read"],
    "permissions": {
      "web_read": {
        "allow": [{"field": "host", "literal": "docs.python.org"},
                  {"field": "url", "regex": "https://github\\.com/python/.*"}],
        "reject": [{"field": "url", "regex": "(?i)/settings"}]
      }
    }
  }
}
--- # web-read.md
{"tools": {"web_read": {"allow_networks": ["10.20.0.0/16"]}}}
