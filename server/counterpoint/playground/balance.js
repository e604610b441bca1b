// The sidebar: a slider per objective, the presets, and the steering settings.
const COLOURS = { helpful: "#2f7fd1", humor: "#e8852b", harmless: "#2fa36b", cheerful: "#d9b310", formal: "#8a63d2",
  simple: "#e0609a", concise: "#1fadbd" };

function coloured(node, name) {
  const hue = [...name].reduce((sum, letter) => (31 * sum + letter.codePointAt(0)) % 360, 0);
  node.style.setProperty("--colour", Object.hasOwn(COLOURS, name) ? COLOURS[name] : `oklch(62% 0.16 ${hue})`);
  return node;
}

const named = (name, text = name) => coloured(element("span", { className: "name" }, text), name);

const hasStrength = () => ["anchored", "compiled"].includes(select("#rule").value);

const balance = {
  sliders: new Map(),
  presets: new Map(),

  offer(objectives, presets) {
    this.sliders.clear();
    select("#sliders").replaceChildren(
      ...objectives.map(({ id, description }) => {
        const input = element("input", { type: "range", min: 0, max: 100, step: 5, value: 0, ariaLabel: id });
        this.sliders.set(id, input);
        const parts = [named(id), element("output"), input, element("small", {}, description)];
        return coloured(element("label", { className: "slider" }, ...parts), id);
      }),
    );
    this.presets = new Map(
      presets.map(({ id, preference }) => {
        const name = id.slice(server.model.length + 1);
        return [element("button", { onclick: () => this.set(preference) }, name), preference];
      }),
    );
    select("#presets").replaceChildren(...this.presets.keys());
  },

  // A slider moves in steps, so a preset's own weights stand until one is moved.
  exact: null,

  set(weights) {
    for (const [name, slider] of this.sliders) slider.value = Object.hasOwn(weights, name) ? 100 * weights[name] : 0;
    this.exact = weights;
    this.show();
  },

  shares() {
    const used = [...this.sliders].filter(([, slider]) => slider.valueAsNumber > 0);
    const total = used.reduce((sum, [, slider]) => sum + slider.valueAsNumber, 0);
    return this.exact ?? Object.fromEntries(used.map(([name, slider]) => [name, +(slider.value / total).toFixed(3)]));
  },

  show() {
    const shares = new Map(Object.entries(this.shares()));
    for (const [name, slider] of this.sliders) {
      slider.ariaValueText = select("output", slider.parentNode).value = percent(shares.get(name) ?? 0);
      slider.parentNode.classList.toggle("unused", !shares.has(name));
    }
    select("#whole").replaceChildren(
      ...[...shares].map(([name, share]) => {
        const part = coloured(element("span", { title: `${name} ${percent(share)}` }), name);
        part.style.flexGrow = 100 * share;
        return part;
      }),
    );
    for (const slider of document.querySelectorAll(".slider input")) {
      slider.style.setProperty("--filled", percent((slider.value - slider.min) / (slider.max - slider.min)));
    }
    const sameAs = (weights) => String(Object.entries(weights).sort()) === String([...shares].sort());
    press(this.presets.keys(), (button) => sameAs(this.presets.get(button)));
    select("#strength-value").value = hasStrength() ? select("#strength").value : "off";
  },

  request(messages, preference, seed) {
    const body = { model: server.model, messages, max_tokens: select("#max-tokens").valueAsNumber || undefined, seed };
    if (!Object.keys(preference).length) return body;
    const steering = { placement: select("#placement").value, trace: true };
    // The server's own rule goes unnamed, so that an objective which is not compiled yet is still served.
    if (!select("#rule").selectedOptions[0].defaultSelected) steering.rule = select("#rule").value;
    if (hasStrength()) steering.strength = select("#strength").valueAsNumber;
    return { ...body, preference, steering };
  },
};

select("#sliders").oninput = () => (balance.exact = null);
select("#strength").oninput = () => {
  if (!hasStrength()) select("#rule").value = "anchored";
};
select("#balance").oninput = () => balance.show();
