// Which items are listed. Each test takes the item of the chosen run, and the same item of the run beside it.

const VERDICTS = [
  { id: "right", title: "right here", holds: (here) => here.correct },
  { id: "wrong", title: "wrong here", holds: (here) => !here.correct },
  { id: "only-here", title: "right here, wrong there", needsTwo: true, holds: (here, there) => here.correct && there?.correct === false },
  { id: "only-there", title: "wrong here, right there", needsTwo: true, holds: (here, there) => !here.correct && there?.correct },
  { id: "differs", title: "right in just one", needsTwo: true, holds: (here, there) => there && here.correct !== there.correct },
  { id: "neither", title: "wrong in both", needsTwo: true, holds: (here, there) => !here.correct && there?.correct === false },
  { id: "capped", title: "any, if it hit the cap here", holds: (here) => here.capped },
  { id: "thought-cut", title: "any, if a budget cut its thought here", holds: (here) => here.thought_cut },
];

// A thought that never closed, and a loop, have causes of their own, but most of them hit the cap too.
const lostTo = (item, { id }) => item?.cause === id || (id === "capped" && item?.cause && item.capped);

function mentions(item, words) {
  const texts = [`${item.test} ${item.key}`, item.system, item.prompt, item.thinking, item.answer, item.options];
  return texts.some((text) => text?.toLowerCase().includes(words));
}

function isWanted([here, there], { test, verdict, cause, causeThere, search }) {
  return (!test || here.test === test.id)
    && (!verdict || verdict.holds(here, there))
    && (!cause || lostTo(here, cause))
    && (!causeThere || lostTo(there, causeThere))
    && (!search || [here, there].some((item) => item && mentions(item, search.trim().toLowerCase())));
}
