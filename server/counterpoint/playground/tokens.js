// Tokens coloured by the objective that pushed them, with their figures on hover or focus.
const traces = new WeakMap();

// `ratios` holds each objective's log p(expert) - log p(adversary) for the token.
function tokenElement(text, ratios, weights) {
  const pushes = Object.entries(ratios ?? {}).map(([name, ratio]) => ({ name, ratio, push: weights[name] * ratio }));
  if (!pushes.length) return text;
  const [strongest] = pushes.sort((one, other) => other.push - one.push);
  const token = coloured(element("span", { tabIndex: -1 }, text), strongest.name);
  token.style.setProperty("--push", percent(0.6 * Math.tanh(Math.max(0, strongest.push))));
  traces.set(token, pushes);
  return token;
}

function showFigures({ target }) {
  const box = select("#figures");
  box.hidden = !traces.has(target);
  if (box.hidden) return;
  const odds = (ratio) => `${Math.exp(Math.abs(ratio)).toLocaleString("en", { maximumSignificantDigits: 2 })}×`;
  box.replaceChildren(
    element("b", {}, JSON.stringify(target.textContent)),
    ...traces.get(target).map(({ name, ratio }) => {
      const verdict = Math.abs(ratio) < 0.05 ? "as likely" : `${odds(ratio)} ${ratio < 0 ? "less" : "more"} likely`;
      const figure = `${verdict} (${ratio < 0 ? "" : "+"}${ratio.toFixed(2)})`;
      return element("div", {}, named(name), figure);
    }),
    element("small", {}, "under its prompt than under the opposite one"),
  );
  target.setAttribute("aria-describedby", box.id);
  const { left, top, bottom } = target.getBoundingClientRect();
  box.style.left = `${Math.max(4, Math.min(left, innerWidth - box.offsetWidth - 8))}px`;
  box.style.top = `${top > box.offsetHeight + 12 ? top - box.offsetHeight - 6 : bottom + 6}px`;
}

// A reply is one stop for Tab, and the arrow keys walk its tokens.
function walkTokens(event) {
  const direction = { ArrowRight: "nextElementSibling", ArrowLeft: "previousElementSibling" }[event.key];
  if (event.key === "Escape") select("#figures").hidden = true;
  if (!direction) return;
  event.preventDefault();
  (event.target === event.currentTarget ? event.target.firstElementChild : event.target[direction])?.focus();
}

document.addEventListener("pointerover", showFigures);
document.addEventListener("focusin", showFigures);
document.addEventListener("scroll", () => showFigures({ target: select(".text span:hover") ?? document.activeElement }));
