// The table of runs.

function againstBest(run, { obstacles, fitting: [best], pairOf }) {
  if (obstacles.get(run)) return { text: "left out", note: obstacles.get(run).words, value: null };
  if (run.score.value === best.score.value) return { text: "best", value: 0 };
  const pair = pairOf(best, run);
  return pair?.overall ? { ...pair.overall.difference, note: pair.is_clear ? "clear" : "not clear" } : null;
}

// In a `rising` column, less is better.
function columnsOf(view) {
  const { table, device } = view;
  const ends = table.runs.flatMap((run) => run.score?.ci ?? []);
  const withWhisker = (cell, run) => html("div", { class: "headline" }, html("div", {}, cellOf(cell)),
    whisker(cell, Math.min(...ends), Math.max(...ends), run.colour));
  const rank = (run) => (run.rank ? html("span", { class: "rank" }, run.rank) : null);
  const columns = [
    { id: "run", title: table.is_ranked ? "Rank and run" : "Run", rising: true,
      cell: (run) => ({ value: table.is_ranked ? table.runs.indexOf(run) : run.label.toLowerCase() }),
      show: (_, run) => html("div", { class: "named", title: run.folder }, rank(run), html("div", {}, nameOf(run))) },
    { id: "composite", title: "Composite", cell: (run) => run.score, show: withWhisker },
    { id: "gap", title: "Against the best",
      cell: (run) => ((run.score || run.isUntimed) && (table.runs.length > 1 || view.limits.length) ? againstBest(run, view) : null) },
    { id: "in-time", title: "In time, %", cell: (run) => run.in_time },
    { id: "wait", title: "Median wait, s", rising: true, cell: (run) => onDevice(run, device)?.times?.median },
    { id: "memory", title: "Memory, MB", rising: true, cell: (run) => onDevice(run, device)?.memory },
    { id: "speed", title: "Tokens/s", cell: (run) => onDevice(run, device)?.decode },
    { id: "size", title: "Size, MB", rising: true, cell: (run) => run.size },
    ...table.tests.map(({ id, title }, nth) => ({ id: `test ${id}`, title, cell: (run) => run.tests[nth] })),
    { id: "tokens", title: "Median tokens", rising: true, cell: (run) => run.tokens },
    { id: "seconds", title: "Median seconds", rising: true, cell: (run) => run.seconds },
    { id: "thinking", title: "Lost to thinking, %", rising: true, cell: (run) => run.lost_to_thinking },
  ];
  return columns.filter(({ cell }) => table.runs.some(cell));
}

// Runs without the figure come last, whichever way it is sorted.
function sortedBy(runs, column, isRising) {
  const value = (run) => column?.cell(run)?.value ?? null;
  const order = (a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (isRising ? 1 : -1);
  return [...runs.filter((run) => value(run) !== null).sort(order), ...runs.filter((run) => value(run) === null)];
}

// The headings are one stop for Tab, and the arrow keys move among them.
function moveAmongHeadings(event) {
  const buttons = findAll("#runs thead button");
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const next = step && !event.altKey && !event.metaKey && buttons[buttons.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  buttons.forEach((button) => { button.tabIndex = button === next ? 0 : -1; });
  next.focus();
}

function notesOf({ table, device, wait }) {
  const sources = [...new Set(table.runs.flatMap((run) => onDevice(run, device)?.source ?? []))];
  const said = [
    "Scores are in percent, with 95% intervals.",
    table.is_ranked && "Rank is one more than the number of runs whose interval lies wholly above, and = marks a shared rank.",
    table.items && table.runs.length > 1 && "“Against the best” pairs two runs item by item, which can show a clear "
      + `difference where intervals overlap${table.is_ranked ? " and ranks tie" : ""}.`,
    device && `Memory and speed are on ${device.title} (${sources.join("; ")}).`,
    wait && `An item counts only if its reply ends within ${wait.seconds} s there.`,
    !device && table.items && "To choose by speed and memory, add them with `devicemark speed --add-to FOLDER`.",
  ];
  return [table.credit ? html("p", {}, table.credit) : null, html("p", {}, withCode(said.filter(Boolean).join(" "))),
    table.caution ? html("p", { class: "caution" }, withCode(table.caution)) : null,
    device?.caution ? html("p", { class: wait && "caution" }, device.caution) : null];
}

const whyLost = (run) => BOARD.causes.flatMap((cause, nth) => (
  run.losses[nth] ? [[" ", html("span", { title: cause.title }, dot(causeColour(cause)), `${run.losses[nth].text} ${cause.brief}`)]] : []));

function drawRuns(view) {
  const { table, fields, obstacles, fitting } = view;
  const columns = columnsOf(view);
  const sorted = columns.find(({ id }) => id === (fields.get("sort") ?? "composite"));
  const isRising = fields.has("order") ? fields.get("order") === "up" : Boolean(sorted?.rising);
  const head = (column) => {
    const order = (column === sorted ? !isRising : column.rising) ? "up" : "down";
    const click = () => go({ table: table.id, sort: column.id, order });
    const tabindex = column === (sorted ?? columns[0]) ? 0 : -1;
    return html("th", { scope: "col", "aria-sort": column === sorted && (isRising ? "ascending" : "descending") },
      html("button", { type: "button", "data-focus": `sort ${column.id}`, tabindex, click }, column.title));
  };
  const cellIn = (run, { cell, show = cellOf }) => (cell(run) ? show(cell(run), run) : "–");
  const line = (run) => {
    const kind = obstacles.get(run) ? "out" : run.score && run.score.value === fitting[0].score.value && table.runs.length > 1 ? "best" : "";
    const why = whyLost(run);
    return [
      html("tr", { class: kind }, html("th", { scope: "row", rowspan: why.length ? 2 : 1 }, cellIn(run, columns[0])),
        columns.slice(1).map((column) => html("td", {}, cellIn(run, column)))),
      why.length ? html("tr", { class: `why ${kind}` }, html("td", { colspan: columns.length - 1 }, "Items lost:", why)) : null,
    ];
  };
  const block = (title, nth) => html("tbody", {},
    title ? html("tr", { class: "block" }, html("td", { colspan: columns.length }, html("span", {}, title))) : null,
    sortedBy(table.runs.filter((run) => run.block === nth), sorted, isRising).map(line));
  fill(find("#runs .scroll"), html("table", {},
    html("thead", { keydown: moveAmongHeadings }, html("tr", {}, columns.map(head))), table.blocks.map(block)));
  fill(find("#runs .notes"), notesOf(view));
}
