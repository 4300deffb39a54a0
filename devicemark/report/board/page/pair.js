// The paired result of the two chosen runs, as `devicemark compare` gives it.

const letterOf = (letter, run) => html("div", { class: "named" }, html("span", { class: "letter" }, letter),
  html("div", {}, nameOf(run)));

function pairTable(lines) {
  const reach = Math.max(0.01, ...lines.flatMap(({ difference }) => difference.ci.map(Math.abs)));
  const gap = ({ difference, is_clear }) => html("div", { class: "headline" }, html("div", {}, cellOf(difference)),
    whisker(difference, -reach, reach, is_clear ? "var(--accent)" : "var(--soft)", 0));
  return tableOf(["Test", "B − A, with its 95% interval", "A", "B", "Only A right", "Only B right", "p"],
    lines.map((line) => [line.title, gap(line), line.a, line.b, `${line.only_a}`, `${line.only_b}`, line.p]));
}

function drawPair({ run, beside, partners, pairOf, wait, device }) {
  if (!showSection("#pair", partners.length)) return;
  if (!beside) {
    fill(find("#pair .result"), html("p", {}, "Choose a run to set beside this one."));
    return;
  }
  const pair = pairOf(run, beside);
  const [a, b] = pair.a === run.id ? [run, beside] : [beside, run];
  const partial = [["A", a], ["B", b]].filter(([, side]) => side.deviations)
    .map(([letter, side]) => `${letter} is a partial run: ${side.deviations}.`);
  const cautions = [...(a.deviations === b.deviations ? [] : partial), ...pair.cautions];
  fill(find("#pair .result"), html("div", { class: "sides" }, [run, beside].map((side) => letterOf(side === a ? "A" : "B", side))),
    html("h3", { class: pair.is_clear ? "clear" : "unclear" }, pair.verdict),
    html("div", { class: "scroll" }, pairTable([pair.overall, ...pair.tests].filter(Boolean))),
    html("div", { class: "notes" },
      html("p", {}, `Paired on ${counted(pair.items, "item")}${wait ? `, within ${wait.seconds} s on ${device.title}` : ""}. `,
        "A difference is clear when its interval excludes zero and McNemar's p is under 0.05. ", html("code", {}, pair.command), " says more."),
      cautions.length ? html("p", { class: "caution" }, withCode(cautions.join(" "))) : null));
}
