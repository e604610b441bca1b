// OpenAI's JavaScript SDK has no extra_body: it sends unknown fields as they are.
import OpenAI from "openai";

const client = new OpenAI(); // reads OPENAI_BASE_URL and OPENAI_API_KEY
const stream = await client.chat.completions.create({
  model: process.env.MODEL,
  messages: [{ role: "user", content: "Why is the sky blue?" }],
  max_tokens: 60,
  stream: true,
  preference: { helpful: 0.7, humor: 0.3 },
});
for await (const chunk of stream) process.stdout.write(chunk.choices[0].delta.content ?? "");
