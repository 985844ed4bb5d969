// One thread through @ag-ui/client. Prints each run's event types and outcome, and then the messages, as JSON.
import { HttpAgent, verifyEvents } from "@ag-ui/client";
import { from, lastValueFrom } from "rxjs";

const { url, token, prompt } = JSON.parse(process.argv[2]);
const agent = new HttpAgent({ url: `${url}/v1/ag-ui/default`, headers: { Authorization: `Bearer ${token}` } });
const parameters = { type: "object", properties: { order: { type: "string" } } };
const runs = [];

async function run(more = {}) {
  const events = [];
  const tools = [{ name: "look_up", description: "Find an order.", parameters }];
  await agent.runAgent({ tools, ...more }, { onEvent: ({ event }) => void events.push(event) });
  await lastValueFrom(from(events).pipe(verifyEvents()));
  const { outcome } = events.at(-1);
  runs.push(outcome.type);
  return outcome;
}

agent.addMessage({ id: "u1", role: "user", content: prompt });
const [toolCallId] = (await run()).pendingToolCallIds;
agent.addMessage({ id: "t1", role: "tool", toolCallId, content: "shipped" });
const { interrupts } = await run();
await run({ resume: interrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } })) });
await run();
agent.addMessage({ id: "u2", role: "user", content: "thanks" });
await run();
console.log(JSON.stringify({ runs, messages: agent.messages }));
