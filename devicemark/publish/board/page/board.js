// The tables, and the wiring of the page.

const figureCell = (figure) => (figure ? [points(figure.value), html("small", {}, interval(figure))] : "–");

function columnsOf(group) {
  const columns = [
    { title: "Rank", rising: true, key: (row) => row.rank, cell: (row) => `${row.tied ? "=" : ""}${row.rank}` },
    { title: "Run", kind: "text name", rising: true, key: (row) => row.name.toLowerCase(),
      cell: (row) => [row.name, html("small", {}, row.runtime)] },
    { title: "Composite", kind: "headline", key: (row) => row.composite?.value, cell: (row) => figureCell(row.composite) },
    ...Object.entries(group.tests).map(([test, title]) => (
      { title, key: (row) => row.tests[test]?.value, cell: (row) => figureCell(row.tests[test]) })),
    { title: "Thinking", kind: "text", rising: true, key: (row) => row.thinking, cell: (row) => row.thinking },
    { title: "Answered", key: (row) => row.answered, cell: (row) => points(row.answered) },
    { title: "Median tokens", key: (row) => row.median_tokens, cell: (row) => row.median_tokens?.toFixed(0) ?? "–" },
  ];
  return columns.filter(({ key }) => group.rows.some((row) => (key(row) ?? null) !== null));
}

function scoreTable(group) {
  const columns = columnsOf(group);
  const body = html("tbody");
  const show = (rows) => body.replaceChildren(...rows.map((row) =>
    html("tr", {}, columns.map(({ kind, cell }) => html("td", { class: kind ?? "" }, cell(row))))));
  const heads = columns.map(({ title, kind, rising, key }) => {
    const head = html("th", { class: kind ?? "", scope: "col" }, html("button", { type: "button" }, title));
    head.onclick = () => {
      const up = head.hasAttribute("aria-sort") ? head.getAttribute("aria-sort") === "descending" : rising;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", up ? "ascending" : "descending");
      const value = (row) => key(row) ?? (up ? Infinity : -Infinity);
      show([...group.rows].sort((a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (up ? 1 : -1)));
    };
    return head;
  });
  show(group.rows);
  return html("section", { class: group.credit ? "reference" : "runs" }, html("h2", {}, group.title),
    group.partial ? html("p", { class: "partial" }, `Partial, and so not ranked: ${group.partial}.`) : null,
    group.caution ? html("p", { class: "partial" }, group.caution) : null,
    group.credit ? html("p", {}, group.credit) : null,
    html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, heads)), body)));
}

function showCategories({ rows }) {
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.categories)))].sort();
  find("#categories").hidden = !names.length;
  const line = (name) => html("tr", {}, html("td", { class: "text" }, name),
    html("td", {}, String(rows.find((row) => row.categories[name]).categories[name][1])),
    rows.map((row) => {
      const [share] = row.categories[name] ?? [];
      const tint = `background: color-mix(in srgb, var(--accent) ${45 * (share ?? 0)}%, transparent)`;
      return html("td", { style: tint }, points(share));
    }));
  const heads = [html("th", { class: "text" }, "Category"), ...["Items", ...rows.map((row) => row.name)].map((name) => html("th", {}, name))];
  find("#categories .scroll").replaceChildren(
    html("table", {}, html("thead", {}, html("tr", {}, heads)), html("tbody", {}, names.map(line))));
}

const chosenGroup = () => BOARD.groups[find("#group").value];

function drawCharts() {
  const { rows } = chosenGroup();
  const scored = rows.filter((row) => row.composite);
  // A chart's width depends on which others are shown, which the first pass settles.
  for (let pass = 0; pass < 2; pass++) {
    document.querySelectorAll(".plot").forEach((plot) => plot.replaceChildren());
    drawComposites(scored);
    drawFrontier(rows.filter((row) => row.frontier.length));
    drawSpeed(scored);
  }
}

function showGroup() {
  showCategories(chosenGroup());
  drawCharts();
  showBrowser(chosenGroup());
}

for (const group of BOARD.groups) group.rows.forEach((row, nth) => { row.colour = colour(nth); });
find("#tables").append(...BOARD.groups.map(scoreTable));
find("footer").textContent = BOARD.footer;
offer(find("#group"), BOARD.groups.map(({ title, partial }, nth) => [nth, partial ? `${title} (${partial})` : title]));
find("#group").onchange = showGroup;
find("#speed .controls").oninput = drawCharts;
find("#browser .controls").oninput = showItems;
window.onresize = drawCharts;
showGroup();
