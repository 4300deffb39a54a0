// Axes, and points with their intervals and names. A chart is drawn at the width that it is shown.

const PLOT = { left: 44, right: 18, top: 20, bottom: 270, height: 314 };

function roundTicks(low, high, most = 5) {
  const rough = (high - low || 0.1) / most;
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

function frame(plot, title, xTicks, yTicks, warp) {
  const width = fill(plot).clientWidth;
  const x = scale(xTicks, PLOT.left, width - PLOT.right, warp);
  const y = scale(yTicks, PLOT.bottom, PLOT.top);
  const chart = svg("svg", { width, height: PLOT.height, role: "img", "aria-label": `Score against ${title}` },
    yTicks.map((tick) => svg("line", { class: "grid", x1: PLOT.left, x2: width - PLOT.right, y1: y(tick), y2: y(tick) })),
    yTicks.map((tick) => svg("text", { x: PLOT.left - 8, y: y(tick) + 4, "text-anchor": "end" }, `${+(100 * tick).toPrecision(6)}%`)),
    xTicks.map((tick) => svg("text", { x: x(tick), y: PLOT.bottom + 18, "text-anchor": "middle" }, `${tick}`)),
    svg("text", { x: width / 2, y: PLOT.height - 5, "text-anchor": "middle" }, title));
  plot.append(chart);
  return { chart, x, y };
}

const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

// Tries beside a point and then at its interval's ends, clear of `lines` if it can. Says whether a place was free.
function placeName(chart, { name, colour }, { cx, cy, top, bottom }, taken, lines) {
  const text = chart.appendChild(svg("text", { class: "label", style: `color: ${colour}` }, name));
  const [width, height] = [text.getComputedTextLength(), 14];
  const beside = [-7, -20, 6].flatMap((down) => [[cx + 9, cy + down], [cx - 9 - width, cy + down]]);
  const places = [...beside, [cx - width / 2, top - 17], [cx - width / 2, bottom + 3]].map(([x, y]) => ({ x, y, width, height }))
    .filter(({ x, y }) => x >= PLOT.left && x + width <= chart.clientWidth && y >= 0 && y + height <= PLOT.bottom);
  const clearOf = (boxes) => places.find((place) => !boxes.some((box) => overlap(place, box)));
  const free = clearOf([...taken, ...lines]) ?? clearOf(taken);
  if (!free) {
    text.remove();
    return false;
  }
  taken.push(free);
  make(text, { x: free.x, y: free.y + 11 }, [name]);
  return true;
}

const legend = (entries) =>
  html("div", { class: "legend" }, entries.map(({ colour, name }) => html("span", {}, dot(colour), name)));

// A point has `at`, `score`, `name` and `colour`. Those that are `isJoined` lie on one line. `limit` is drawn upright.
function scatter(plot, title, points, limit = null) {
  const ends = points.flatMap(({ score }) => score.ci);
  const xTicks = roundTicks(0, Math.max(...points.map(({ at }) => at.value)), plot.clientWidth < 450 ? 5 : 8);
  const { chart, x, y } = frame(plot, title, xTicks, roundTicks(Math.min(...ends), Math.max(...ends), 6));
  const spot = ({ at, score }) => ({ cx: x(at.value), cy: y(score.value), top: y(score.ci[1]), bottom: y(score.ci[0]) });
  if (limit !== null && limit >= 0 && limit <= xTicks.at(-1)) {
    chart.append(svg("line", { class: "mark", x1: x(limit), x2: x(limit), y1: PLOT.top, y2: PLOT.bottom }));
  }
  const corners = points.filter(({ isJoined }) => isJoined).map(spot).map(({ cx, cy }) => [cx, cy]);
  const curve = chart.appendChild(svg("polyline", { class: "curve", points: corners.join(" ") }));
  for (const point of points) {
    const { cx, cy, top, bottom } = spot(point);
    chart.append(svg("g", { class: point.isOut ? "point out" : "point", style: `color: ${point.colour}` },
      svg("title", {}, `${point.name}: ${point.score.text} (${point.score.note}) at ${point.at.text}`),
      svg("path", { d: `M${cx - 4} ${bottom}h8m-4 0V${top}m-4 0h8` }), svg("circle", { cx, cy, r: 5.5 })));
  }
  const taken = points.map(spot).map(({ cx, cy }) => ({ x: cx - 6, y: cy - 6, width: 12, height: 12 }));
  const lines = points.map(spot).map(({ cx, top, bottom }) => ({ x: cx - 7, y: top, width: 14, height: bottom - top }));
  for (let along = 0; along < curve.getTotalLength(); along += 6) {
    const passed = curve.getPointAtLength(along);
    lines.push({ x: passed.x - 2, y: passed.y - 2, width: 4, height: 4 });
  }
  plot.append(legend(points.filter((point) => !placeName(chart, point, spot(point), taken, lines))));
}
