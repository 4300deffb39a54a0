// The charts of the chosen table.

const AXES = {
  speed: (device) => `decode tokens a second on ${device.title}`,
  memory: (device) => `peak memory on ${device.title}, MB`,
  size: () => "size on disk, MB",
};

// Shown only under a limit on the wait, on what that limit does not change.
const anyWait = () => html("small", { class: "any-wait" }, "With any wait");

function drawWaits({ whole, table, device, wait, obstacles }) {
  const timed = table.runs.filter((run) => onDevice(run, device)?.times);
  if (!showSection("#by-wait", timed.length)) return;
  const plot = find("#by-wait .plot");
  const curveOf = (run) => onDevice(run, device).times.curve;
  const longest = Math.max(wait?.seconds ?? 0, ...timed.map((run) => curveOf(run).at(-1)[0]));
  const steps = [1, ...device.waits.map(({ seconds }) => seconds)];
  const xTicks = steps.slice(0, Math.max(2, steps.findIndex((seconds) => seconds >= longest) + 1));
  const yTicks = roundTicks(0, Math.max(0.05, ...timed.map((run) => curveOf(run).at(-1)[1])));
  const { chart, x, y } = frame(plot, `seconds to the end of a reply on ${device.title}`, xTicks, yTicks, Math.log);
  if (wait) chart.append(svg("line", { class: "mark", x1: x(wait.seconds), x2: x(wait.seconds), y1: PLOT.top, y2: PLOT.bottom }));
  for (const run of timed) {
    const points = [...curveOf(run), [xTicks.at(-1), curveOf(run).at(-1)[1]]].map(([seconds, share]) => [x(seconds), y(share)]);
    const style = `stroke: ${run.colour}; opacity: ${obstacles.get(run) ? 0.3 : 1}`;
    chart.append(svg("polyline", { class: "curve", points: points.join(" "), style }, svg("title", {}, run.label)));
  }
  plot.append(legend(timed.map(({ colour, label }) => ({ colour, name: label }))));
  const absent = whole.runs.filter((run) => !onDevice(run, device)?.times).map((run) => run.label);
  if (absent.length) plot.append(html("p", { class: "absent" }, `Not drawn, with no times on ${device.title}: ${absent.join("; ")}.`));
}

function drawCosts({ table, device, limits, obstacles }) {
  const scored = table.runs.filter((run) => run.score);
  const known = LIMITS.filter(({ of }) => scored.some((run) => of(run, device)));
  // Size stands in for memory where that is not known. A chart's width depends on which others are shown.
  const charted = known.filter(({ name }) => name !== "size" || (scored.length > 1 && !known.some((kind) => kind.name === "memory")));
  LIMITS.forEach((kind) => showSection(`#by-${kind.name}`, charted.includes(kind)));
  for (const { name, noun, of } of charted) {
    const plot = find(`#by-${name} .plot`);
    const points = scored.filter((run) => of(run, device)).map((run) => (
      { at: of(run, device), score: run.score, name: run.label, colour: run.colour, isOut: obstacles.get(run) }));
    scatter(plot, AXES[name](device), points, limits.find((kind) => kind.name === name)?.limit ?? null);
    const absent = scored.filter((run) => !of(run, device)).map((run) => run.label);
    const where = name === "size" ? "" : ` on ${device.title}`;
    if (absent.length) plot.append(html("p", { class: "absent" }, `Not drawn, with no ${noun}${where}: ${absent.join("; ")}.`));
  }
}

function drawSweeps({ table }) {
  fill(find("#sweeps"));
  for (const { title, verdict, points } of table.sweeps) {
    const plot = html("div", { class: "plot" });
    const rows = points.map((point) => [point.thinks ? point.name : "thinking off", ...[point.score, point.difference, point.tokens, point.cut].map(cellOf)]);
    find("#sweeps").append(html("section", { class: "sweep" }, html("h2", {}, `How long should ${title} think?`, anyWait()),
      html("p", {}, verdict), html("div", { class: "halves" }, plot,
        html("div", { class: "scroll" }, tableOf(["Budget", "Composite", "Against the best", "Mean tokens", "Thoughts cut, %"], rows)))));
    const drawn = points.filter(({ tokens }) => tokens).map(({ name, score, tokens, thinks }) => (
      { at: tokens, score, name, isJoined: thinks, colour: thinks ? "var(--accent)" : "var(--other)" }));
    if (!drawn.length) continue;
    scatter(plot, "mean tokens a reply, thought included", drawn);
    const key = [{ colour: "var(--accent)", name: "Composite and its 95% interval, by thinking budget" }];
    if (points.some(({ thinks }) => !thinks)) key.push({ colour: "var(--other)", name: "thinking off" });
    plot.prepend(legend(key));
  }
}

function drawTrainings({ table }) {
  fill(find("#trainings"));
  for (const { title, points } of table.trainings) {
    const plot = html("div", { class: "plot" });
    find("#trainings").append(html("section", { class: "training" }, html("h2", {}, "Score against training step", anyWait()), html("p", {}, title), plot));
    scatter(plot, "training step", points.map((point) => ({ ...point, isJoined: true, colour: "var(--accent)" })));
  }
}

function drawFrontier({ whole: table }) {
  const runs = table.runs.filter((run) => run.frontier.length);
  if (!showSection("#frontier", runs.length)) return;
  const plot = find("#frontier .plot");
  const yTicks = roundTicks(0, Math.max(0.05, ...runs.flatMap((run) => run.frontier.map(([, share]) => share))));
  const { chart, x, y } = frame(plot, "generated tokens", [128, 256, 512, 1024, 2048, 4096], yTicks, Math.log);
  for (const run of runs) {
    const points = run.frontier.map(([budget, share]) => [x(budget), y(share)]).join(" ");
    chart.append(svg("polyline", { class: "curve", points, style: `stroke: ${run.colour}` }, svg("title", {}, run.label)));
  }
  plot.append(legend(runs.map(({ colour, label }) => ({ colour, name: label }))));
}

function drawCharts(view) {
  drawWaits(view);
  drawSweeps(view);
  drawTrainings(view);
  drawCosts(view);
  drawFrontier(view);
}
