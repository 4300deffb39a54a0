// The item browser. A run's items load when it is first chosen.

const PAGE = 25;
const loading = new Map();
const arrivals = new Map();
let latestRequest = 0;

function receiveItems(index, items) {
  arrivals.get(index)(items);
}

function itemsOf(index) {
  if (!loading.has(index)) {
    loading.set(index, new Promise((resolve, reject) => {
      arrivals.set(index, resolve);
      document.head.append(Object.assign(html("script", { src: `board-items/run-${index}.js` }), { onerror: reject }));
    }));
  }
  return loading.get(index);
}

const verdictOf = (item) => html("span", { class: item?.correct ? "right" : "wrong" },
  item ? (item.correct ? "✓ right" : "✗ wrong") : "absent");
const promptOf = (item) => item.prompt ?? [item.ctx ?? []].flat().join("\n");

function side(name, item) {
  if (!item) return html("div", {}, html("b", {}, name), html("p", {}, "This run has no such item."));
  const facts = [
    item.answered === false && "no answer",
    item.parsed !== undefined && `read as ${item.parsed}`,
    item.gold !== undefined && `gold ${item.gold}`,
    item.generated_tokens !== undefined && `${item.generated_tokens} tokens`,
    item.capped && "capped",
    ...(item.rules ?? []).map((rule) => `${rule.strict ? "✓" : "✗"} ${rule.id}`),
  ];
  const options = item.loglikelihoods?.map((sum, nth) =>
    `${nth === item.label ? "gold" : "    "} ${sum.toFixed(2).padStart(8)} ${item.endings?.[nth] ?? ""}`);
  return html("div", {}, html("b", {}, name), " ", verdictOf(item), html("p", {}, facts.filter(Boolean).join(" · ")),
    item.thinking ? html("details", { class: "thinking" }, html("summary", {}, "Thinking"), html("pre", {}, item.thinking)) : null,
    options ? html("pre", {}, options.join("\n")) : item.answer ? html("pre", {}, item.answer) : null);
}

function entry(names, items) {
  const prompt = promptOf(items[0]);
  return html("details", { class: "item" },
    html("summary", {}, items.map(verdictOf), html("span", { class: "key" }, `${items[0].test} ${items[0].key}`),
      html("span", { class: "glimpse" }, prompt.slice(0, 200))),
    prompt ? html("pre", {}, prompt) : html("p", {}, "This run was published without its text."),
    html("div", { class: "sides" }, items.map((item, nth) => side(names[nth], item))));
}

function isWanted(items) {
  const [own, other] = items;
  const verdicts = {
    "": true,
    right: own.correct,
    wrong: !own.correct,
    unanswered: own.answered === false,
    differs: other && other.correct !== own.correct,
  };
  const words = find("#search").value.toLowerCase();
  return verdicts[find("#verdict").value] && ["", own.test].includes(find("#test").value)
    && (!find("#capped").checked || items.some((item) => item?.capped))
    && (!words || `${own.key} ${promptOf(own)}`.toLowerCase().includes(words));
}

async function showItems() {
  const request = ++latestRequest;
  const chosen = [find("#run-a"), find("#run-b")].filter((select) => select.value !== "");
  const runs = await Promise.all(chosen.map((select) => itemsOf(Number(select.value)))).catch(() => null);
  if (request !== latestRequest) return;
  if (!runs) {
    find("#count").textContent = "The items could not be loaded. Keep the board-items folder beside this page.";
    return;
  }
  const names = chosen.map((select) => select.selectedOptions[0].textContent);
  const id = (item) => `${item.test} ${item.key}`;
  const others = runs.slice(1).map((items) => new Map(items.map((item) => [id(item), item])));
  const waiting = runs[0].map((item) => [item, ...others.map((other) => other.get(id(item)))]).filter(isWanted);
  find("#count").textContent = `${waiting.length} of ${runs[0].length} items`;
  find("#items").replaceChildren();
  find("#more").onclick = () => {
    find("#items").append(...waiting.splice(0, PAGE).map((items) => entry(names, items)));
    find("#more").hidden = !waiting.length;
  };
  find("#more").onclick();
}

function showBrowser(group) {
  const runs = group.rows.filter((row) => row.index !== null).map((row) => [row.index, row.name]);
  find("#browser").hidden = !runs.length;
  if (!runs.length) return;
  offer(find("#run-a"), runs);
  offer(find("#run-b"), [["", "nothing"], ...runs]);
  offer(find("#test"), [["", "all"], ...Object.entries(group.tests)]);
  showItems();
}
