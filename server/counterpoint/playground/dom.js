// Strings become text nodes, never markup: that is what keeps a model's and a user's text inert.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const select = (selector, root = document) => root.querySelector(selector);
const percent = (share) => `${Math.round(100 * share)}%`;

function press(buttons, isPressed) {
  for (const button of buttons) button.ariaPressed = isPressed(button);
}

for (const button of document.querySelectorAll("dialog .close")) {
  button.onclick = () => button.closest("dialog").close();
}
