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

function leadOf(best, others, { table, pairOf }) {
  const paired = others.filter((run) => pairOf(best, run));
  if (!paired.length) return null;
  const close = paired.filter((run) => !pairOf(best, run).is_clear);
  const withGap = (run) => `${nameBeside(best, run)} (${pairOf(best, run).overall.difference.text})`;
  if (close.length) {
    return html("p", {}, html("b", { class: "unclear" }, "Not clearly ahead"), " of ", someRuns(close, withGap),
      `, on ${counted(table.items, "item")}.`);
  }
  return html("p", {}, html("b", { class: "clear" }, "Clearly ahead"),
    paired.length > 1 ? ` of the other ${paired.length}. The closest is ` : " of ", withGap(paired[0]), ".");
}

function costOfLimits(best, { table: { runs: [top] }, wait, pairOf }) {
  const pair = top.score.value > best.score.value && pairOf(top, best);
  if (!pair) return null;
  return html("p", {}, `${wait ? "With only the limit on the wait" : "Without these limits"}, the best is ${top.label}. `,
    `Against it, this run is at ${pair.overall.difference.text} points, which is ${pair.is_clear ? "a" : "no"} clear difference.`);
}

function costOfWait(best, { whole: { runs: [top] }, table, device, wait }) {
  if (!wait) return null;
  const limited = table.runs.find(({ id }) => id === top.id).score;
  const otherwise = top.id === best.id ? `With any wait it scores ${top.score.text}.`
    : `With any wait the best is ${top.label}, at ${top.score.text}${limited ? `, which falls to ${limited.text} within this one` : ""}.`;
  return html("p", {}, `${best.in_time.text}% of its replies end in time (${onDevice(best, device).times.basis}). ${otherwise}`);
}

function drawAnswer(view) {
  const { whole, table, device, limits, wait, obstacles, fitting } = view;
  const scored = whole.runs.filter((run) => run.score).length;
  if (!showSection("#answer", scored > 1 || (scored && (limits.length || wait)))) return;
  const [best] = fitting;
  const where = wait || limits.some(({ name }) => name !== "size") ? `on ${device.title} ` : "";
  const asked = where + [...limits.map((kind) => kind.asked(kind.limit)), wait && `within ${wait.seconds}\u00a0s`].filter(Boolean).join(", ");
  const unknown = table.runs.filter((run) => (run.score || run.isUntimed) && obstacles.get(run)?.isUnknown);
  const leftOut = unknown.length ? html("p", {}, "Left out, with no figure to check: ", someRuns(unknown), ".") : null;
  if (!best || (wait && !best.score.value)) {
    const nothing = best ? `No run gives a right answer ${asked}.` : `No run is known to fit ${asked}.`;
    fill(find("#answer"), html("div", {}, html("h3", {}, nothing), leftOut));
    return;
  }
  const tied = fitting.filter((run) => run.score.value === best.score.value);
  const costs = (run) => LIMITS.filter(({ of }) => of(run, device)).map(({ of, unit }) => `${of(run, device).text} ${unit}`);
  const named = (run) => html("h3", {}, run.title, " ", html("span", {}, [run.detail, ...costs(run)].filter(Boolean).join(" · ")));
  const heading = wait ? `The one to ship ${asked}` : limits.length ? `Best ${asked}` : "Highest score";
  fill(find("#answer"), html("div", { class: "score" }, cellOf(best.score)),
    html("div", {}, html("small", {}, heading, tied.length > 1 ? `: a tie of ${tied.length}` : null), tied.map(named),
      leadOf(best, fitting.slice(tied.length), view), costOfWait(best, view), costOfLimits(best, view), leftOut));
}
