// pi's SDK behind two routes: POST /prompt and POST /approve, each answered by an event stream.
// Sessions are pi's own files, which it does not sync. A waiting approval is only in memory.

import { execFile } from "node:child_process"
import { appendFileSync, writeFileSync } from "node:fs"
import { createServer } from "node:http"
import { json } from "node:stream/consumers"
import { promisify } from "node:util"
import * as pi from "@earendil-works/pi-coding-agent"

const { EFFECTS, MOCK_URL, PORT, TOOL } = process.env
const folder = process.cwd()
const provider = { baseUrl: MOCK_URL, api: "openai-completions", apiKey: "mock", models: [{ id: "mock" }] }
writeFileSync("models.json", JSON.stringify({ providers: { mock: provider } }))
const modelRuntime = await pi.ModelRuntime.create({
  authPath: `${folder}/auth.json`,
  modelsPath: `${folder}/models.json`,
})

// pi's own loader would search the disk for each session.
const noResources = {
  getSystemPrompt: () => "You are a benchmark.",
  getSystemPromptSource: () => undefined,
  getAppendSystemPrompt: () => [],
  getAppendSystemPromptSources: () => [],
  getAgentsFiles: () => ({ agentsFiles: [] }),
  getExtensions: () => ({ extensions: [], errors: [], runtime: pi.createExtensionRuntime() }),
  getPrompts: () => ({ prompts: [], diagnostics: [] }),
  getSkills: () => ({ skills: [], diagnostics: [] }),
  getThemes: () => ({ themes: [], diagnostics: [] }),
  extendResources: () => undefined,
  reload: async () => undefined,
}
const settings = {
  cwd: folder,
  agentDir: folder,
  modelRuntime,
  model: modelRuntime.getModel("mock", "mock"),
  thinkingLevel: "off",
  tools: ["record"],
  settingsManager: pi.SettingsManager.inMemory({ compaction: { enabled: false } }),
  resourceLoader: noResources,
}

const effects = {
  function: (tag) => appendFileSync(EFFECTS, `${tag}\n`),
  shell: (tag) => promisify(execFile)("/bin/sh", ["-c", `echo ${tag} >> effects`]),
}
const sessionFiles = new Map()
const waiting = new Map()

async function runTurn(id, prompt, response) {
  const send = (name, data) => response.write(`event: ${name}\ndata: ${JSON.stringify(data)}\n\n`)
  const record = {
    name: "record",
    label: "record",
    description: "Append a line to a file.",
    parameters: { type: "object", properties: { tag: { type: "string" }, seconds: { type: "number" } } },
    async execute(callId, { tag }) {
      const approved = new Promise((resolve) => waiting.set(id, resolve))
      response.end(`event: approval\ndata: ${JSON.stringify(callId)}\n\n`)
      response = await approved
      waiting.delete(id)
      await effects[TOOL](tag)
      return { content: [{ type: "text", text: "ok" }], details: {} }
    },
  }
  const sessionManager = sessionFiles.has(id)
    ? pi.SessionManager.open(sessionFiles.get(id))
    : pi.SessionManager.create(folder, `${folder}/sessions`)
  const { session } = await pi.createAgentSession({ ...settings, sessionManager, customTools: [record] })
  session.subscribe(({ assistantMessageEvent: event }) => {
    if (event?.type === "text_delta") send("delta", event.delta)
  })
  await session.prompt(prompt).catch((error) => send("error", String(error)))
  sessionFiles.set(id, session.sessionFile)
  session.dispose()
  response.end()
}

createServer({ keepAliveTimeout: 120_000 }, async (request, response) => {
  if (request.method === "GET") return response.end()
  const { session, prompt } = await json(request)
  response.writeHead(200, { "content-type": "text/event-stream" })
  if (request.url === "/prompt") await runTurn(session, prompt, response)
  else waiting.get(session)(response)
}).listen({ host: "127.0.0.1", port: Number(PORT), backlog: 2048 })
