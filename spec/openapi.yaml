# The REST face of the verbs in parity.schema.json, which holds every shape, role and verb description.
# ./codegen.sh checks that the two agree and bundles them. It gives each operation the X-Request-Id header and the
# `Refusal` response, and adds one typed path under /v1/operations for each verb.
openapi: 3.1.0
info:
  title: axlr
  version: "1"
  description: |
    Runs LLM agents for other programs. An approved effect never happens twice, and nothing acknowledged is lost.

    Bodies are JSON of at most 4 MiB, 100,000 values and 64 levels. Unknown fields and query parameters are refused.
    Replies may gain fields, and streams may gain event types.

    On any request, a principal with the role `gateway` may send `X-On-Behalf-Of: NAME` to act as that end user.
servers:
  - url: /
security:
  - clientCertificate: []
  - bearerToken: []
tags:
  - {name: sessions, description: "Conversations with a model, their turns and their events."}
  - {name: tools, description: "Tools, and the calls that wait for approval."}
  - {name: recall, description: "Personalisation, search and the workspace index."}
  - {name: server, description: The server itself.}
  - {name: probes, description: Plain HTTP on the loopback probe listener.}
  - {name: operations, description: "Every verb as one POST, with the arguments and replies of MCP and gRPC."}
  - {name: mcp, description: Every verb as an MCP tool.}
  - {name: adapters, description: "Agents for the clients of other protocols, which define the bodies."}

paths:
  /v1/prompt:
    post:
      operationId: prompt
      summary: Run one turn
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/Prompt"}
      responses:
        "200":
          description: How the turn ended. If `Accept` names `text/event-stream`, its events from the first to the last.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/PromptResult"}
            text/event-stream:
              schema: {$ref: "#/components/schemas/EventStream"}

  /v1/sessions:
    post:
      operationId: createSession
      summary: Create a session
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/CreateSession"}
      responses:
        "201":
          description: The new session.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/CreatedSession"}
    get:
      operationId: listSessions
      summary: List sessions
      tags: [sessions]
      parameters:
        - {name: agent, in: query, schema: {$ref: "parity.schema.json#/$defs/ListSessions/properties/agent"}}
        - {name: owner, in: query, schema: {$ref: "parity.schema.json#/$defs/ListSessions/properties/owner"}}
        - {name: status, in: query, schema: {$ref: "parity.schema.json#/$defs/ListSessions/properties/status"}}
        - {name: pinned, in: query, schema: {$ref: "parity.schema.json#/$defs/ListSessions/properties/pinned"}}
        - {name: parent_id, in: query, schema: {$ref: "parity.schema.json#/$defs/ListSessions/properties/parent_id"}}
        - {name: metadata, in: query, schema: {$ref: "parity.schema.json#/$defs/ListSessions/properties/metadata"}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page of sessions.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/SessionList"}

  /v1/sessions/{session_id}:
    get:
      operationId: getSession
      summary: Read a session
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {name: after_message, in: query, schema: {$ref: "parity.schema.json#/$defs/GetSession/properties/after_message"}}
        - {name: max_messages, in: query, schema: {$ref: "parity.schema.json#/$defs/GetSession/properties/max_messages"}}
        - {name: marks_after, in: query, schema: {$ref: "parity.schema.json#/$defs/GetSession/properties/marks_after"}}
      responses:
        "200":
          description: The session.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Session"}
    patch:
      operationId: updateSession
      summary: Change a session
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/SessionChanges", unevaluatedProperties: false}
      responses:
        "200":
          description: The session as changed.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/SessionSummary"}
    delete:
      operationId: deleteSession
      summary: Delete a session
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      responses:
        "204":
          description: It is gone.

  /v1/sessions/{session_id}/turns:
    post:
      operationId: startTurn
      summary: Send a prompt
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/TurnInput", unevaluatedProperties: false}
      responses:
        "202":
          description: The operation is stored and will run.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Operation"}

  /v1/sessions/{session_id}/events:
    get:
      operationId: streamEvents
      summary: Stream a session's events
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {name: after, in: query, schema: {$ref: "parity.schema.json#/$defs/StreamEvents/properties/after"}}
        - {$ref: "#/components/parameters/Follow"}
        - {$ref: "#/components/parameters/LastEventId"}
      responses:
        "200":
          description: The stream, which stays open across turns. `Accept` must name `text/event-stream`.
          content:
            text/event-stream:
              schema: {$ref: "#/components/schemas/EventStream"}

  /v1/sessions/{session_id}/approvals/{call_id}:
    post:
      operationId: decideSessionTool
      summary: Decide a session's call
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {$ref: "#/components/parameters/CallId"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/DecisionInput", unevaluatedProperties: false}
      responses:
        "200": {$ref: "#/components/responses/RestOfTurn"}
        "202":
          description: The operation is stored and will run.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Operation"}

  /v1/sessions/{session_id}/cancel:
    post:
      operationId: cancelSessionTurn
      summary: Cancel the turn
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/Guard", unevaluatedProperties: false}
      responses:
        "202":
          description: The cancel is stored.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Cancelling"}

  /v1/sessions/{session_id}/forks:
    post:
      operationId: forkSession
      summary: Fork a session
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/ForkInput", unevaluatedProperties: false}
      responses:
        "201":
          description: The new session.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/CreatedSession"}

  /v1/sessions/{session_id}/clear:
    post:
      operationId: clearSession
      summary: Clear the model's context
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/Guard", unevaluatedProperties: false}
      responses:
        "202":
          description: The operation is stored and will run.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Operation"}

  /v1/sessions/{session_id}/pack:
    post:
      operationId: packContext
      summary: Compact the model's context
      tags: [sessions]
      parameters:
        - {$ref: "#/components/parameters/SessionId"}
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/Guard", unevaluatedProperties: false}
      responses:
        "202":
          description: The operation is stored and will run.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Operation"}

  /v1/tools:
    get:
      operationId: listTools
      summary: List tools
      tags: [tools]
      parameters:
        - {name: origin, in: query, schema: {$ref: "parity.schema.json#/$defs/ListTools/properties/origin"}}
      responses:
        "200":
          description: The allowed tools.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/ToolList"}

  /v1/tool-calls:
    post:
      operationId: createToolCall
      summary: Create a direct call
      tags: [tools]
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/CreateToolCall"}
      responses:
        "202":
          description: The call is stored.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/CallReceipt"}
    get:
      operationId: listToolCalls
      summary: List calls
      tags: [tools]
      parameters:
        - {name: status, in: query, schema: {$ref: "parity.schema.json#/$defs/ListToolCalls/properties/status"}}
        - {name: session_id, in: query, schema: {$ref: "parity.schema.json#/$defs/ListToolCalls/properties/session_id"}}
        - {name: tool, in: query, schema: {$ref: "parity.schema.json#/$defs/ListToolCalls/properties/tool"}}
        - {name: reviewed, in: query, schema: {$ref: "parity.schema.json#/$defs/ListToolCalls/properties/reviewed"}}
        - {name: owner, in: query, schema: {$ref: "parity.schema.json#/$defs/ListToolCalls/properties/owner"}}
        - {name: agent, in: query, schema: {$ref: "parity.schema.json#/$defs/ListToolCalls/properties/agent"}}
        - {name: order, in: query, schema: {$ref: "parity.schema.json#/$defs/ListToolCalls/properties/order"}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page of calls.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/CallList"}

  /v1/tool-calls/{call_id}:
    get:
      operationId: getToolCall
      summary: Read a call
      tags: [tools]
      parameters:
        - {$ref: "#/components/parameters/CallId"}
      responses:
        "200":
          description: The call.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Call"}

  /v1/tool-calls/{call_id}/decisions:
    post:
      operationId: decideToolCall
      summary: Decide a call
      tags: [tools]
      parameters:
        - {$ref: "#/components/parameters/CallId"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/DecisionInput", unevaluatedProperties: false}
      responses:
        "200": {$ref: "#/components/responses/RestOfTurn"}
        "202":
          description: The decision is stored.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/DecisionReceipt"}

  /v1/me:
    get:
      operationId: getProfile
      summary: Read the caller's profile
      tags: [recall]
      responses:
        "200":
          description: The profile.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Profile"}
    patch:
      operationId: updateProfile
      summary: Change the caller's profile
      tags: [recall]
      parameters:
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/UpdateProfile"}
      responses:
        "200":
          description: The profile as changed.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Profile"}

  /v1/search:
    get:
      operationId: searchSessions
      summary: Search the caller's sessions
      tags: [recall]
      parameters:
        - {name: q, in: query, required: true, schema: {$ref: "parity.schema.json#/$defs/SearchSessions/properties/q"}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page of hits.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/SearchResult"}

  /v1/rag:
    get:
      operationId: getWorkspaceIndex
      summary: Read the workspace index's state
      tags: [recall]
      responses:
        "200":
          description: Its state.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/WorkspaceIndex"}

  /v1/rag/index:
    post:
      operationId: indexWorkspace
      summary: Rebuild the workspace index
      tags: [recall]
      parameters:
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/IndexWorkspace"}
      responses:
        "202":
          description: The work has begun.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/ActionResult"}

  /v1/rag/update:
    post:
      operationId: updateWorkspaceIndex
      summary: Update the workspace index
      tags: [recall]
      parameters:
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/UpdateWorkspaceIndex"}
      responses:
        "202":
          description: The work has begun.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/ActionResult"}

  /v1/info:
    get:
      operationId: getInfo
      summary: Read the version and the caller's roles
      tags: [server]
      responses:
        "200":
          description: The server and the caller.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/Info"}

  /v1/models:
    get:
      operationId: listModels
      summary: List models
      tags: [server]
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page of models.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/ModelList"}

  /v1/models/check:
    post:
      operationId: checkModel
      summary: Check a model
      tags: [server]
      parameters:
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/CheckModel"}
      responses:
        "200":
          description: What works, also if nothing does.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/ModelReport"}

  /v1/engine/unload:
    post:
      operationId: unloadEngine
      summary: Unload local models
      tags: [server]
      parameters:
        - {$ref: "#/components/parameters/OptionalIdempotencyKey"}
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/UnloadEngine"}
      responses:
        "200":
          description: What was unloaded.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/ActionResult"}

  /v1/audit:
    get:
      operationId: listAudit
      summary: List audit records
      tags: [server]
      parameters:
        - {name: call_id, in: query, schema: {$ref: "parity.schema.json#/$defs/ListAudit/properties/call_id"}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
      responses:
        "200":
          description: A page of records.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/AuditList"}

  /livez:
    get:
      operationId: liveness
      summary: Liveness probe
      tags: [probes]
      security: []
      servers:
        - url: "http://{address}"
          description: The probe listener. The API listener does not serve this path.
          variables:
            address: {default: "127.0.0.1:8081"}
      responses:
        "204":
          description: The process serves requests.

  /readyz:
    get:
      operationId: readiness
      summary: Readiness probe
      tags: [probes]
      security: []
      servers:
        - url: "http://{address}"
          description: The probe listener. The API listener does not serve this path.
          variables:
            address: {default: "127.0.0.1:8081"}
      responses:
        "204":
          description: The server is ready.

  /v1/openapi.json:
    get:
      operationId: getOpenApi
      summary: Read this document
      tags: [server]
      responses:
        "200":
          description: The self-contained OpenAPI document.
          content:
            application/json:
              schema: {$ref: "parity.schema.json#/$defs/JsonObject"}

  /v1/operations/{verb}:
    post:
      operationId: invokeOperation
      summary: Run a verb by its name
      description: Each verb also has a typed path of its own, which says what it takes and returns.
      tags: [operations]
      parameters:
        - {name: verb, in: path, required: true, description: "A verb's name, such as `GetSession`.", schema: {type: string}}
      requestBody:
        required: false
        content:
          application/json:
            schema: {$ref: "parity.schema.json#/$defs/JsonObject"}
      responses:
        2XX:
          description: The status repeats `status_code`, except that 204 travels as 200.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/AnyReply"}
        4XX: {$ref: "#/components/responses/OperationRefusal"}
        5XX: {$ref: "#/components/responses/OperationRefusal"}

  /mcp:
    post:
      operationId: sendMcpMessage
      summary: Send an MCP message
      description: Stateless Streamable HTTP. Each verb is the tool `axlr_<snake_case>`. GET and DELETE give 405.
      tags: [mcp]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/JsonRpcMessage"}
      responses:
        "200":
          description: The response. For a call with a progress token, a stream of notifications that ends with it.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/JsonRpcMessage"}
            text/event-stream:
              schema: {type: string}
        "202":
          description: The notification was taken.
        4XX:
          description: A JSON-RPC error, or an error body if the request was refused before its message was parsed.
          content:
            application/json:
              schema:
                oneOf:
                  - {$ref: "#/components/schemas/JsonRpcMessage"}
                  - {$ref: "parity.schema.json#/$defs/ErrorBody"}

  /openai/v1/responses:
    post:
      operationId: createOpenAiResponse
      summary: Run a turn as an OpenAI response
      description: OpenAI's Responses API. `model` is an agent. An approval is an `mcp_approval_request`.
      tags: [adapters]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [model, input], properties: {model: {type: string}, input: {type: [string, array], items: {type: object}}}}
      responses:
        "200":
          description: The response, or with `stream` its events.
          content:
            application/json:
              schema: {type: object, required: [id, object, status, output]}
            text/event-stream:
              schema: {type: string}
        4XX: &openai-error
          description: "An error. After work was accepted it is 424, with `x-should-retry: false`."
          content:
            application/json:
              schema:
                type: object
                required: [error]
                properties:
                  error: {type: object, required: [message, type, param, code]}
        5XX: *openai-error
  /openai/v1/models:
    get:
      operationId: listOpenAiModels
      summary: List the caller's agents as OpenAI models
      tags: [adapters]
      responses:
        "200":
          description: One model for each agent.
          content:
            application/json:
              schema: {type: object, required: [object, data]}
        4XX: *openai-error
        5XX: *openai-error
  /v1/ag-ui/{agent}:
    post:
      operationId: runAgUiAgent
      summary: Run an agent over AG-UI
      description: AG-UI 1.0. A thread is a session. An approval is an interrupt, which `resume` answers.
      tags: [adapters]
      parameters:
        - {name: agent, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [threadId, runId, messages]
              properties: {threadId: {type: string}, runId: {type: string}, messages: {type: array, items: {type: object}}}
      responses:
        "200":
          description: The run's events.
          content:
            text/event-stream:
              schema: {type: string}
        4XX: &ag-ui-error
          description: The run did not start. The body is a `RUN_ERROR` event.
          content:
            application/json:
              schema: {type: object, required: [type, code, message]}
        5XX: *ag-ui-error

components:
  securitySchemes:
    clientCertificate:
      type: mutualTLS
      description: TLS 1.3, with a certificate that chains to the client CA and is listed in the principals file.
    bearerToken:
      type: http
      scheme: bearer
      bearerFormat: JWT
      description: Only on `token_listen`, where `GET /.well-known/oauth-protected-resource` names the issuers (RFC 9728).
  headers:
    RequestId: {required: true, schema: {$ref: "parity.schema.json#/$defs/RequestId"}}
  parameters:
    SessionId: {name: session_id, in: path, required: true, schema: {$ref: "parity.schema.json#/$defs/InSession/properties/session_id"}}
    CallId: {name: call_id, in: path, required: true, schema: {$ref: "parity.schema.json#/$defs/OnCall/properties/call_id"}}
    Limit: {name: limit, in: query, schema: {$ref: "parity.schema.json#/$defs/Limit"}}
    Cursor: {name: cursor, in: query, schema: {$ref: "parity.schema.json#/$defs/Cursor"}}
    IdempotencyKey: {name: Idempotency-Key, in: header, required: true, schema: {$ref: "parity.schema.json#/$defs/IdempotencyKey"}}
    OptionalIdempotencyKey: {name: Idempotency-Key, in: header, schema: {$ref: "parity.schema.json#/$defs/IdempotencyKey"}}
    RequestId:
      name: X-Request-Id
      in: header
      description: Echoed if it is 1 to 128 visible ASCII characters. Otherwise the server makes an id.
      schema: {type: string}
    Follow:
      name: follow
      in: query
      description: With false, the stream ends once it has caught up and every accepted operation has ended.
      schema: {type: boolean, default: true}
      x-rest-only: true
    LastEventId:
      name: Last-Event-ID
      in: header
      description: The `id` of the last frame seen. `after` wins if both are given.
      schema: {type: string, pattern: "^[0-9]*$"}
  responses:
    Refusal:
      description: The request was refused, or failed. A 429 carries `Retry-After`.
      content:
        application/json:
          schema: {$ref: "parity.schema.json#/$defs/ErrorBody"}
    RestOfTurn:
      description: If `Accept` names `text/event-stream`, the session's events from the decision until the turn ends or pauses. Only for the session's owner.
      content:
        text/event-stream:
          schema: {$ref: "#/components/schemas/EventStream"}
    OperationRefusal:
      description: The verb was refused, or failed. A refusal of the certificate or the `Origin` has no envelope.
      content:
        application/json:
          schema:
            oneOf:
              - {$ref: "parity.schema.json#/$defs/ErrorReply"}
              - {$ref: "parity.schema.json#/$defs/ErrorBody"}
  schemas:
    EventStream:
      type: string
      description: >-
        Server-sent events. Each frame has `id` (the sequence), `event` (the type) and `data` (an Event, as JSON).
        A comment is sent after 15 s of silence.
    AnyReply:
      allOf: [{$ref: "parity.schema.json#/$defs/Envelope"}]
      properties:
        body:
          anyOf: [{$ref: "parity.schema.json#/$defs/JsonObject"}, {type: "null"}]
    JsonRpcMessage:
      description: A JSON-RPC 2.0 request, notification or response, as the Model Context Protocol defines them.
      type: object
      required: [jsonrpc]
      properties:
        jsonrpc: {type: string, const: "2.0"}
        id: {type: [string, integer, "null"]}
        method: {type: string}
        params: {$ref: "parity.schema.json#/$defs/JsonObject"}
        result: {$ref: "parity.schema.json#/$defs/JsonObject"}
        error: {$ref: "#/components/schemas/JsonRpcError"}
    JsonRpcError:
      type: object
      required: [code, message]
      properties:
        code: {type: integer}
        message: {type: string}
        data: {}
