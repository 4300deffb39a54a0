// Each run's score taken apart: by cause of loss, and by category.

const causeColour = ({ id }) => `var(--${id}, var(--soft))`;

function lossBar(run) {
  const part = (share, colour, title) => html("i", { style: `flex: ${1000 * share}; background: ${colour}`, title });
  return html("div", { class: "bar" }, part(run.score?.value ?? 0, "var(--kept)", `scored: ${run.score?.text}`),
    BOARD.causes.map((cause, nth) => run.losses[nth] && part(run.losses[nth].value, causeColour(cause), cause.title)));
}

function drawLosses({ table }) {
  const runs = table.runs.filter((run) => run.losses.some(Boolean));
  if (!showSection("#losses", runs.length)) return;
  const seen = [...BOARD.causes.entries()].filter(([nth]) => runs.some((run) => run.losses[nth]));
  const colours = seen.map(([, cause]) => ({ colour: causeColour(cause), name: cause.title }));
  const line = (run) => [nameOf(run), lossBar(run), ...seen.map(([nth]) => cellOf(run.losses[nth])), cellOf(run.answered)];
  fill(find("#losses .key-to-colours"), legend([{ colour: "var(--kept)", name: "scored" }, ...colours]));
  fill(find("#losses .scroll"),
    tableOf(["Run", "Of 100 points", ...seen.map(([, cause]) => cause.brief), "answered, %"], runs.map(line)));
}

function drawCategories({ whole: table }) {
  if (!showSection("#categories", table.categories.length)) return;
  const tinted = (cell) => html("div", { class: "tint", style: `--share: ${45 * (cell?.value ?? 0)}%` }, cellOf(cell));
  find("#categories").classList.toggle("broad", table.runs.length > 2);
  fill(find("#categories .scroll"), tableOf(["Category", "Items", ...table.runs.map(nameOf)],
    table.categories.map(({ title, items, cells }) => [title, `${items}`, ...cells.map(tinted)])));
}
