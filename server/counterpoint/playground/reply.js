// One reply as it streams: the weights that the server applied, the text, and its timing.
class Reply {
  constructor(body) {
    this.body = body;
    this.heading = element("header");
    this.thought = element("details", { className: "thought", hidden: true }, element("summary", {}, "Thinking"), element("p"));
    this.words = element("p", { className: "text", onkeydown: walkTokens });
    this.error = element("p", { className: "error", role: "alert" });
    this.timing = element("span", {}, "Waiting for the first token…");
    const code = element("button", { className: "quiet", onclick: () => showCode(body) }, "Copy as code");
    const parts = [this.heading, this.thought, this.words, this.error, element("footer", {}, this.timing, code)];
    this.node = element("article", { ariaBusy: true }, ...parts);
    this.weigh(body.preference ?? {});
  }

  weigh(weights) {
    this.weights = weights;
    const shares = Object.entries(weights).map(([name, share]) => named(name, `${name} ${percent(share)}`));
    this.heading.replaceChildren(...(shares.length ? shares : ["Plain"]));
  }

  async run(signal, onToken) {
    const began = performance.now();
    let first, tokens = 0, ending = "", timing = "";
    try {
      for await (const { steering, choices: [choice] } of server.stream(this.body, signal)) {
        if (steering) this.weigh(steering.weights);
        if (steering?.guarded) this.heading.replaceChildren("Balance set aside: the plain model declines this");
        const stillQueued = first === undefined && !Object.keys(choice.delta).length && !choice.finish_reason;
        if (choice.delta.role || stillQueued) continue;
        const now = performance.now();
        first ??= now;
        const rate = tokens && now > first ? ` · ${((1000 * tokens) / (now - first)).toFixed(1)} tokens/s` : "";
        this.timing.textContent = timing = `first token ${((first - began) / 1000).toFixed(2)} s${rate}`;
        tokens += 1;
        this.add(choice);
        onToken();
        if (choice.finish_reason === "length") ending = "token limit";
      }
    } catch (error) {
      if (signal.aborted) ending = "stopped";
      else this.error.textContent = error.message;
    }
    this.timing.textContent = [timing, ending].filter(Boolean).join(" · ");
    this.node.ariaBusy = false;
  }

  add({ delta, trace }) {
    if (delta.reasoning) {
      this.thought.hidden = false;
      select("p", this.thought).append(delta.reasoning);
    }
    if (!delta.content) return;
    this.words.append(tokenElement(delta.content, trace?.at(-1)?.objectives, this.weights));
    if (this.words.firstElementChild) this.words.tabIndex = 0;
  }
}
