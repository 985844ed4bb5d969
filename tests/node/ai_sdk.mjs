// The AI SDK with @ai-sdk/openai, as its own docs use it. Prints what each use gave, as JSON.
import { createOpenAI } from "@ai-sdk/openai";
import { Output, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const { url, token, how, prompts, png } = JSON.parse(process.argv[2]);
const model = createOpenAI({ baseURL: `${url}/openai/v1`, apiKey: token })("default");

async function ask(options) {
  if (how === "generateText") return generateText({ model, ...options });
  let failure;
  const result = streamText({ model, ...options, onError: ({ error }) => (failure = error) });
  await result.consumeStream();
  if (failure) throw failure;
  const { text, content, response } = result;
  return { text: await text, content: await content, response: await response, output: options.output && (await result.output) };
}

const user = (content) => ({ role: "user", content });
const seen = { lookedUp: [] };

const first = await ask({ system: "Be brief.", prompt: prompts.chat, temperature: 0.3, maxOutputTokens: 100 });
const history = [user(prompts.chat), ...first.response.messages, user("b")];
const second = await ask({ messages: history });
const third = await ask({ prompt: "c", providerOptions: { openai: { previousResponseId: second.response.id } } });
seen.chat = [first.text, second.text, third.text];

seen.image = (await ask({ messages: [user([{ type: "text", text: prompts.image }, { type: "image", image: png }])] })).text;

const look_up = tool({
  description: "Find an order.",
  inputSchema: z.object({ order: z.string() }),
  execute: async ({ order }) => (seen.lookedUp.push(order), { status: "shipped" }),
});
seen.tool = (await ask({ prompt: prompts.tool, tools: { look_up }, stopWhen: stepCountIs(5) })).text;

seen.output = (await ask({ prompt: prompts.output, output: Output.object({ schema: z.object({ team: z.string() }) }) })).output;

for (const [name, approved, openai] of [["approve", true, {}], ["deny", false, {}], ["unstored", true, { store: false }]]) {
  const providerOptions = { openai };
  const paused = await ask({ prompt: prompts[name], providerOptions });
  const { approvalId } = paused.content.find((part) => part.type === "tool-approval-request");
  const decision = { type: "tool-approval-response", approvalId, approved, providerExecuted: true };
  const messages = [user(prompts[name]), ...paused.response.messages, { role: "tool", content: [decision] }];
  const [done, resent] = [await ask({ messages, providerOptions }), await ask({ messages, providerOptions })];
  const next = await ask({ messages: [...messages, ...done.response.messages, user("thanks")], providerOptions });
  seen[name] = [done.text, resent.text, next.text];
}

seen.failure = await ask({ prompt: prompts.failure }).catch((error) => error.message);
console.log(JSON.stringify(seen));
