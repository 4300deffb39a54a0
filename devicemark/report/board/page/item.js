// One item, with each run's reply side by side.

function verdictOf(item) {
  if (!item) return html("span", { class: "verdict" }, "absent");
  const cause = BOARD.causes.find(({ id }) => id === item.cause);
  return html("span", { class: item.correct ? "verdict right" : "verdict wrong" },
    item.correct ? "✓ right" : `✗ ${cause?.brief ?? "wrong"}`);
}

// With its time on the device. Past the limit, it loses whatever it had earned.
function timed(item, device, wait) {
  const time = item.times?.find((one) => one.device === device?.id);
  const late = wait && time?.value > wait.seconds && item.has_points ? { correct: false, cause: "late" } : {};
  return time ? { ...item, time: `${time.text} on ${device.title}`, ...late } : item;
}

const folded = (title, text) => (text ? html("details", {}, html("summary", {}, title), html("pre", {}, text)) : null);

function side(run, item) {
  const text = item?.options ?? item?.answer;
  return html("div", {}, html("div", {}, nameOf(run)),
    html("p", {}, verdictOf(item), " ", item ? [item.facts, item.time].filter(Boolean).join(" · ") : "This run has no such item."),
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
