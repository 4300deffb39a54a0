// The three charts, drawn at the width that they are shown.

function roundTicks(low, high) {
  const rough = (high - low || 0.1) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, nth) => +((first + nth) * step).toPrecision(6));
}

function scale(ticks, from, to, warp = (value) => value) {
  const [low, high] = [warp(ticks[0]), warp(ticks.at(-1))];
  return (value) => from + ((warp(value) - low) / (high - low)) * (to - from);
}

const percentTick = (share) => `${+(100 * share).toFixed(1)}%`;

function plotOf(id, shown) {
  find(id).hidden = !shown;
  return find(`${id} .plot`);
}

function frame(width, title, xTicks, yTicks, warp) {
  const x = scale(xTicks, 46, width - 20, warp);
  const y = scale(yTicks, 250, 12);
  const chart = svg("svg", { width, height: 292, role: "img", "aria-label": title },
    yTicks.map((tick) => svg("line", { class: "grid", x1: 46, x2: width - 20, y1: y(tick), y2: y(tick) })),
    yTicks.map((tick) => svg("text", { x: 40, y: y(tick) + 4, "text-anchor": "end" }, percentTick(tick))),
    xTicks.map((tick) => svg("text", { x: x(tick), y: 268, "text-anchor": "middle" }, String(tick))),
    svg("text", { x: width / 2, y: 287, "text-anchor": "middle" }, title));
  return { chart, x, y };
}

const legend = (entries) => html("div", { class: "legend" },
  entries.map(([row, text]) => html("span", {}, html("i", { style: `background: ${row.colour}` }), text)));

function drawComposites(rows) {
  const plot = plotOf("#composites", rows.length);
  if (!rows.length) return;
  const [width, height] = [plot.clientWidth, 40 * rows.length + 22];
  const ends = rows.flatMap((row) => row.composite.ci);
  const ticks = roundTicks(Math.min(0, ...ends), Math.max(...ends));
  const x = scale(ticks, 14, width - 20);
  const marks = rows.map(({ name, composite, colour }, nth) => {
    const [y, low, high] = [40 * nth + 27, ...composite.ci.map(x)];
    return svg("g", {}, svg("title", {}, `${name}: ${points(composite.value)} (${interval(composite)})`),
      svg("text", { class: "label", x: 14, y: y - 12 }, `${points(composite.value)} · ${name}`),
      svg("path", { d: `M${low} ${y - 5}v10m0 -5H${high}m0 -5v10`, style: `stroke: ${colour}`, "stroke-width": 2 }),
      svg("circle", { cx: x(composite.value), cy: y, r: 5, style: `fill: ${colour}` }));
  });
  plot.replaceChildren(svg("svg", { width, height, role: "img", "aria-label": "Composites with 95% intervals" },
    ticks.map((tick) => svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: 0, y2: height - 20 })),
    ticks.map((tick) => svg("text", { x: x(tick), y: height - 4, "text-anchor": "middle" }, percentTick(tick))),
    marks));
}

function drawFrontier(rows) {
  const plot = plotOf("#frontier", rows.length);
  if (!rows.length) return;
  const yTicks = roundTicks(0, Math.max(0.05, ...rows.flatMap((row) => row.frontier.map(([, share]) => share))));
  const { chart, x, y } = frame(plot.clientWidth, "token budget", [128, 256, 512, 1024, 2048, 4096], yTicks, Math.log);
  for (const row of rows) {
    const corners = row.frontier.map(([budget, share]) => `${x(budget)},${y(share)}`).join(" ");
    const style = `fill: none; stroke: ${row.colour}; stroke-width: 2.5; stroke-linejoin: round`;
    chart.append(svg("polyline", { points: corners, style }, svg("title", {}, row.name)));
  }
  plot.replaceChildren(chart, legend(rows.map((row) => [row, row.name])));
}

function drawSpeed(rows) {
  const all = rows.flatMap((row) => row.speeds.map((speed) => ({ row, ...speed })));
  const plot = plotOf("#speed", all.length);
  if (!all.length) return;
  offer(find("#device"), [...new Set(all.map(({ device }) => device))].map((device) => [device, device]));
  const onDevice = all.filter(({ device }) => device === find("#device").value);
  const most = find("#memory").valueAsNumber;
  const shown = onDevice.filter(({ memory }) => Number.isNaN(most) || (memory !== null && memory <= most));
  const xTicks = roundTicks(0, Math.max(...onDevice.map(({ decode }) => decode)));
  const yTicks = roundTicks(0, Math.max(0.05, ...onDevice.map(({ row }) => row.composite.value)));
  const { chart, x, y } = frame(plot.clientWidth, "decode tokens a second, one sequence", xTicks, yTicks);
  const caption = ({ row, decode, memory }) => `${row.name}: ${decode} tok/s${memory ? `, ${memory} MB` : ""}`;
  for (const entry of shown) {
    const at = { cx: x(entry.decode), cy: y(entry.row.composite.value), r: 6, style: `fill: ${entry.row.colour}` };
    chart.append(svg("circle", at, svg("title", {}, caption(entry))));
  }
  plot.replaceChildren(chart, legend(shown.map((entry) => [entry.row, caption(entry)])));
}
