// Building the page. Text only ever becomes text nodes, so nothing that a model wrote can run.

const find = (selector) => document.querySelector(selector);
const findAll = (selector) => [...document.querySelectorAll(selector)];
const isGiven = (value) => value !== null && value !== undefined && value !== false;

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isGiven));
  return node;
}

function make(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (isGiven(value)) node.setAttribute(name, value);
  }
  return fill(node, children);
}

const html = (tag, attributes = {}, ...children) => make(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function showSection(selector, isShown) {
  find(selector).hidden = !isShown;
  return Boolean(isShown);
}

const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const joined = (parts, separator) => parts.flatMap((part, nth) => (nth ? [separator, part] : [part]));
const withCode = (text) => text.split("`").map((part, nth) => (nth % 2 ? html("code", {}, part) : part));

// A cell's figures arrive as text, already rounded. Its `value` is only for sorting and drawing.
const cellOf = (cell) => (cell ? [cell.text, cell.note ? html("small", {}, cell.note) : null] : "–");
const dot = (colour) => html("i", { class: "dot", style: `background: ${colour}` });
const nameOf = (run) => [html("b", {}, dot(run.colour), run.title), html("small", {}, run.detail)];

// The first column names each row, and stays in view when the table scrolls sideways.
function tableOf(heads, rows) {
  const line = ([name, ...cells]) =>
    html("tr", {}, html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell)));
  return html("table", {}, html("thead", {}, html("tr", {}, heads.map((head) => html("th", { scope: "col" }, head)))),
    html("tbody", {}, rows.map(line)));
}

function whisker({ value, ci }, low, high, colour, mark = null) {
  const at = (place) => `${4 + (92 * (place - low)) / (high - low || 1)}%`;
  return svg("svg", { class: "whisker", "aria-hidden": "true", style: `color: ${colour}` },
    svg("line", { class: "grid", x1: at(low), x2: at(high), y1: "50%", y2: "50%" }),
    mark === null ? null : svg("line", { class: "mark", x1: at(mark), x2: at(mark), y1: 0, y2: "100%" }),
    svg("line", { class: "interval", x1: at(ci[0]), x2: at(ci[1]), y1: "50%", y2: "50%" }),
    svg("circle", { cx: at(value), cy: "50%", r: 4.5 }));
}
