// Building the page. Text only ever becomes text nodes, so nothing that a model wrote can run.

const find = (selector) => document.querySelector(selector);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function offer(select, choices) {
  const chosen = select.value;
  select.replaceChildren(...choices.map(([value, text]) => html("option", { value }, text)));
  if (choices.some(([value]) => String(value) === chosen)) select.value = chosen;
}

const points = (share) => (share === null || share === undefined ? "–" : (100 * share).toFixed(1));
const interval = (figure) => `${points(figure.ci[0])}–${points(figure.ci[1])}`;
const colour = (nth) => `hsl(${(215 + nth * 137.5) % 360} 65% var(--shade))`;
