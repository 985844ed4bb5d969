// The AI SDK loses its first reply, and retries by itself. With keys, an equal call follows. Prints the answers.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText } from "ai";

const { url, token, prompt, keyed } = JSON.parse(process.argv[2]);
let attempts = 0;

async function lossy(...request) {
  const response = await fetch(...request);
  if (attempts++) return response;
  await response.text();
  throw new TypeError("fetch failed", { cause: new Error("other side closed") });
}

const model = createOpenAI({ baseURL: `${url}/openai/v1`, apiKey: token, fetch: lossy })("trusted");
const answers = [];
for (const headers of keyed ? ["a", "b"].map((key) => ({ "Idempotency-Key": key })) : [{}]) {
  answers.push((await generateText({ model, prompt, headers })).text);
}
console.log(JSON.stringify(answers));
