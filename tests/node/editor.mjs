// An editor, played by the TypeScript SDK's client. Prints what it saw, as JSON.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const [axlrctl, cwd] = process.argv.slice(2);
const { agent, client } = acp.methods;
const child = spawn(axlrctl, ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
const seen = { turns: [] };
let updates, asked, answer;

const editor = acp
  .client({ name: "editor" })
  .onNotification(client.session.update, ({ params }) => void updates.push(params.update))
  .onRequest(client.session.requestPermission, async ({ params }) => {
    asked.push(params.toolCall);
    return { outcome: await answer(params.options) };
  });

await editor.connectWith(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (peer) => {
  await peer.request(agent.initialize, { protocolVersion: acp.PROTOCOL_VERSION, clientCapabilities: {} });
  const { sessionId } = await peer.request(agent.session.new, { cwd, mcpServers: [] });
  const choose = (kind) => (options) => ({ outcome: "selected", optionId: options.find((o) => o.kind === kind).optionId });
  const cancel = async () => {
    await peer.notify(agent.session.cancel, { sessionId });
    return { outcome: "cancelled" };
  };
  for (const [text, how] of [
    ["write once.txt Hello", choose("allow_once")],
    ["write never.txt Hello", choose("reject_once")],
    ["run echo again", choose("allow_always")],
    ["run echo again", cancel],
    ["write cancelled.txt Hello", cancel],
  ]) {
    [updates, asked, answer] = [[], [], how];
    const { stopReason } = await peer.request(agent.session.prompt, { sessionId, prompt: [{ type: "text", text }] });
    seen.turns.push({ stopReason, updates, asked });
  }
  updates = seen.loaded = [];
  await peer.request(agent.session.load, { sessionId, cwd, mcpServers: [] });
});
child.stdin.end();
console.log(JSON.stringify(seen));
