// The answer in words: the best run within the limits, and whether its lead is real.

const MOST_NAMED = 3;

function someRuns(runs, describe = (run) => run.label) {
  const rest = runs.length > MOST_NAMED ? [`and ${runs.length - MOST_NAMED} more`] : [];
  return joined([...runs.slice(0, MOST_NAMED).map(describe), ...rest], "; ");
}

// Another run of the same model is named by what differs.
function nameBeside(best, run) {
  const shared = best.label.split(" · ");
  return (run.title === best.title && run.label.split(" · ").filter((part) => !shared.includes(part)).join(" · ")) || run.label;
}

function leadOf(best, others, items) {
  const paired = others.filter((run) => pairOf(best, run));
  if (!paired.length) return null;
  const close = paired.filter((run) => !pairOf(best, run).is_clear);
  const withGap = (run) => `${nameBeside(best, run)} (${pairOf(best, run).overall.difference.text})`;
  if (close.length) {
    return html("p", {}, html("b", { class: "unclear" }, "Not clearly ahead"), " of ", someRuns(close, withGap),
      `, on ${counted(items, "item")}.`);
  }
  return html("p", {}, html("b", { class: "clear" }, "Clearly ahead"),
    paired.length > 1 ? ` of the other ${paired.length}. The closest is ` : " of ", withGap(paired[0]), ".");
}

function costOfLimits(best, top) {
  const pair = pairOf(top, best);
  if (!pair) return null;
  return html("p", {}, `Without these limits, the best is ${top.label}. Against it, this run is at `,
    `${pair.overall.difference.text} points, which is ${pair.is_clear ? "a" : "no"} clear difference.`);
}

function drawAnswer({ table, device, limits, obstacles, fitting }) {
  const scored = table.runs.filter((run) => run.score);
  if (!showSection("#answer", scored.length > 1 || (scored.length && limits.length))) return;
  const [best, ...others] = fitting;
  const where = limits.some(({ name }) => name !== "size") ? `on ${device.title} ` : "";
  const asked = where + limits.map((kind) => kind.asked(kind.limit)).join(", ");
  const unknown = scored.filter((run) => obstacles.get(run)?.isUnknown);
  const leftOut = unknown.length ? html("p", {}, "Left out, with no figure to check: ", someRuns(unknown), ".") : null;
  if (!best) {
    fill(find("#answer"), html("div", {}, html("h3", {}, `No run is known to fit ${asked}.`), leftOut));
    return;
  }
  const costs = LIMITS.filter(({ of }) => of(best, device)).map(({ of, unit }) => `${of(best, device).text} ${unit}`);
  fill(find("#answer"), html("div", { class: "score" }, cellOf(best.score)),
    html("div", {}, html("small", {}, limits.length ? `Best ${asked}` : "Highest score"),
      html("h3", {}, best.title, " ", html("span", {}, [best.detail, ...costs].filter(Boolean).join(" · "))),
      leadOf(best, others, table.items), costOfLimits(best, scored[0]), leftOut));
}
