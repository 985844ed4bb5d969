"""Every command of `axlrctl`, so that `--help` can list them without importing any.

To add a command, write a module in this package that holds a `click` command or group, and add its line here. It gets
the shared options by itself, and reads them through `context.pass_ctl`.
"""

Table = dict[str, dict[str, tuple[str, str]]]
"""Heading -> name -> ("module:attribute", summary)."""

COMMANDS: Table = {
    "Talk to an agent": {
        "run": ("turns:run", "Run one turn, streaming the answer and asking before each call."),
        "chat": ("chat:chat", "Hold a conversation."),
        "agents": ("agents:agents", "List the agents that you may use."),
        "send": ("conversation:send", "Send a message to a session, also while its turn runs."),
        "withdraw": ("conversation:withdraw", "Take back a queued message or a remembered approval."),
        "resume": ("turns:resume", "Follow a running turn, or go on with a paused one."),
        "cancel": ("sessions:cancel", "Stop a running or paused turn."),
        "console": ("console:console", "Open the approval inbox and the sessions in a browser."),
        "mcp": ("bridge:mcp", "Offer the server to an MCP host over stdio."),
        "acp": ("acp:acp", "Be an editor's agent, by the Agent Client Protocol over stdio."),
    },
    "Sessions": {
        "sessions": ("sessions:sessions", "List sessions, latest first."),
        "show": ("sessions:show", "Show a session's transcript."),
        "attachment": ("attachments:attachment", "Save a file that was attached to a prompt."),
        "search": ("search:search", "Search your sessions."),
        "rename": ("sessions:rename", "Give a session a title."),
        "pin": ("sessions:pin", "Pin or unpin a session."),
        "set": ("sessions:set_", "Change a session's model, reasoning effort or budget."),
        "fork": ("sessions:fork", "Copy a session into a new one."),
        "clear": ("sessions:clear", "Start the model's context afresh, and keep the transcript."),
        "pack": ("sessions:pack", "Summarise the model's context now, and keep the transcript."),
        "delete": ("sessions:delete", "Delete sessions for good."),
        "files": ("files:files", "List, fetch and upload the files of a session's own workspace."),
        "changes": ("files:changes", "Print what has changed in a session's own workspace, as a patch."),
        "profile": ("server:profile", "Show or change what the model is told about you."),
    },
    "Tools and approvals": {
        "calls": ("calls:calls", "List calls, or show one in full."),
        "approve": ("calls:approve", "Approve a pending call."),
        "deny": ("calls:deny", "Deny a pending call."),
        "review": ("conversation:review", "Record whether an uncertain call had its effect."),
        "tools": ("calls:tools", "List the tools, or show one with its schema."),
    },
    "Operate": {
        "info": ("server:info", "Show the server's version and health, and who you are."),
        "models": ("models:models", "List the configured models, or check that one works."),
        "reload": ("server:reload", "Have every node read its configuration again."),
        "unload": ("server:unload", "Free the memory of local models."),
        "index": ("search:index", "Build, update or inspect the workspace index."),
        "identity": ("identity:identity", "Issue, list and revoke client certificates."),
        "login": ("login:login", "Sign in with your organisation's single sign-on."),
        "logout": ("login:logout", "Delete the tokens that login saved."),
        "connection": ("connections:connection", "Keep named connection profiles."),
        "usage": ("principals:usage", "Show tokens and cost by principal, agent, model or day."),
        "erase": ("principals:erase", "Erase everything that is stored of a principal."),
        "audit": ("audit:audit", "Verify and export the audit log."),
        "state": ("state:state", "Back up, restore and copy the store."),
        "call": ("server:call", "Call any verb with JSON arguments."),
    },
}

SEARCH_COMMANDS: Table = {
    "Commands": {
        "query": ("search:query", "Search your sessions. This is the default."),
        "backfill": ("embeddings:backfill", "Enqueue whatever is not indexed or has no vector."),
        "coverage": ("embeddings:coverage", "Show how much of the text is indexed and has vectors."),
        "retry-failed": ("embeddings:retry_failed", "Try again the text whose embedding failed."),
        "prune": ("embeddings:prune", "Delete the vectors of models that are no longer configured."),
    },
}
