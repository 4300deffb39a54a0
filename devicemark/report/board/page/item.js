// One item, with each run's reply side by side.

function verdictOf(item) {
  if (!item) return html("span", { class: "verdict" }, "absent");
  const cause = BOARD.causes.find(({ id }) => id === item.cause);
  return html("span", { class: item.correct ? "verdict right" : "verdict wrong" },
    item.correct ? "✓ right" : `✗ ${cause?.brief ?? "wrong"}`);
}

const folded = (title, text) => (text ? html("details", {}, html("summary", {}, title), html("pre", {}, text)) : null);

function side(run, item) {
  const text = item?.options ?? item?.answer;
  return html("div", {}, html("div", {}, nameOf(run)),
    html("p", {}, verdictOf(item), " ", item ? item.facts : "This run has no such item."),
    folded("System prompt", item?.system), folded("Thinking", item?.thinking), text ? html("pre", {}, text) : null);
}

function itemBody(runs, items) {
  const { prompt } = items.find((item) => item?.prompt) ?? {};
  return html("div", { class: "body" },
    prompt ? html("pre", {}, prompt) : html("p", {}, "This board was made without this run's text."),
    html("div", { class: "sides" }, items.map((item, nth) => side(runs[nth], item))));
}

function itemEntry(items, toggle) {
  const [{ id, test, key, prompt = "" }] = items;
  const click = (event) => {
    event.preventDefault();
    toggle(id);
  };
  return html("details", { class: "item" }, html("summary", { click }, items.map(verdictOf),
    html("span", { class: "key" }, `${test} ${key}`), html("span", { class: "glimpse" }, prompt.slice(0, 200))));
}
