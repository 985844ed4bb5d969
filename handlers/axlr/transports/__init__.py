"""How requests reach the verbs: TLS, REST, operations, MCP, gRPC and the probes. No module knows a particular verb."""
