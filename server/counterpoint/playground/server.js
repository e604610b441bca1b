// Calls to the server that sent this page. Paths are relative, so that it works under a proxy's prefix.
class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

const server = {
  key: sessionStorage.getItem("key") ?? "",
  model: "",

  async call(path, { method = "GET", body, key = this.key, headers = {}, signal } = {}) {
    headers = { ...headers, "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal }).catch((error) => {
      throw signal?.aborted ? error : new Refusal("Cannot reach the server. Is it running?");
    });
    if (response.ok) return response;
    const refusal = await response.json().catch(() => null);
    throw new Refusal(refusal?.error?.message ?? `The server answered ${response.status}.`, response.status);
  },

  async list(path) {
    return (await (await this.call(path)).json()).data;
  },

  async *stream(body, signal) {
    const response = await this.call("v1/chat/completions", { method: "POST", body: { ...body, stream: true }, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    const cutShort = (error) => {
      throw signal.aborted ? error : new Refusal("The connection was lost before the reply ended.");
    };
    for (let unfinished = ""; ; ) {
      const { value, done } = await reader.read().catch(cutShort);
      if (done) cutShort();
      const frames = (unfinished + value).split("\n\n");
      unfinished = frames.pop();
      for (const data of frames.map((frame) => frame.slice("data: ".length))) {
        if (data === "[DONE]") return;
        const chunk = JSON.parse(data);
        if (chunk.error) throw new Refusal(chunk.error.message);
        yield chunk;
      }
    }
  },
};
