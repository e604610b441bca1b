// Vercel's AI SDK calls /v1/responses and sends no extra fields, so the weights go in the model name.
import { openai } from "@ai-sdk/openai"; // reads OPENAI_BASE_URL and OPENAI_API_KEY
import { streamText } from "ai";

const { textStream } = streamText({
  model: openai(`${process.env.MODEL}:helpful=0.7,humor=0.3`),
  prompt: "Why is the sky blue?",
  maxOutputTokens: 60,
  providerOptions: { openai: { store: false } }, // or later turns would refer to stored replies
});
for await (const text of textStream) process.stdout.write(text);
