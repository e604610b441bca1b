// A request as code to paste. The key is left to an environment variable.
const pretty = (value, indent) => JSON.stringify(value, null, 2).replaceAll("\n", `\n${indent}`);
const shellQuoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

function pythonLiteral(value) {
  if (Array.isArray(value)) return `[${value.map(pythonLiteral).join(", ")}]`;
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value).map((pair) => pair.map(pythonLiteral).join(": ")).join(", ")}}`;
}

const SNIPPETS = {
  curl: (url, body) =>
    [
      `curl ${shellQuoted(`${url}/chat/completions`)}`,
      ...(server.key ? ['-H "Authorization: Bearer $COUNTERPOINT_API_KEY"'] : []),
      "-H 'Content-Type: application/json'",
      `-d ${shellQuoted(pretty(body, "  "))}`,
    ].join(" \\\n  "),

  Python(url, { preference, steering, ...fields }) {
    const options = Object.entries({ ...fields, extra_body: preference && { preference, steering } });
    const given = options.filter(([, value]) => value !== undefined);
    return `${server.key ? "import os\n\n" : ""}from openai import OpenAI

client = OpenAI(base_url=${pythonLiteral(url)}, api_key=${server.key ? 'os.environ["COUNTERPOINT_API_KEY"]' : '"none"'})
reply = client.chat.completions.create(
${given.map(([name, value]) => `    ${name}=${pythonLiteral(value)},`).join("\n")}
)
print(reply.choices[0].message.content)`;
  },

  JavaScript: (url, body) => `import OpenAI from "openai";

const client = new OpenAI({ baseURL: ${JSON.stringify(url)}, apiKey: ${server.key ? "process.env.COUNTERPOINT_API_KEY" : '"none"'} });
const reply = await client.chat.completions.create(${pretty(body, "")});
console.log(reply.choices[0].message.content);`,
};

function showCode(request) {
  const body = structuredClone(request);
  delete body.steering?.trace;
  const buttons = Object.entries(SNIPPETS).map(([language, write]) => {
    const onclick = (event) => {
      press(buttons, (button) => button === event.target);
      select("#code").textContent = write(new URL("v1", location.href).href, body);
      select("#copy").textContent = "Copy";
    };
    return element("button", { onclick }, language);
  });
  select("#languages").replaceChildren(...buttons);
  buttons[0].click();
  select("#code-dialog").showModal();
}

// Through the selection, since a server on plain HTTP gets no navigator.clipboard.
select("#copy").onclick = () => {
  getSelection().selectAllChildren(select("#code"));
  select("#copy").textContent = document.execCommand("copy") ? "Copied" : "Selected: press Ctrl+C";
};
