// Which items are listed. Each test takes the item of the chosen run, and the same item of the run beside it.

const VERDICTS = [
  { id: "right", title: "right here", holds: (here) => here.correct },
  { id: "wrong", title: "wrong here", holds: (here) => !here.correct },
  { id: "only-here", title: "right here, wrong there", needsTwo: true, holds: (here, there) => here.correct && there?.correct === false },
  { id: "only-there", title: "wrong here, right there", needsTwo: true, holds: (here, there) => !here.correct && there?.correct },
  { id: "differs", title: "right in just one", needsTwo: true, holds: (here, there) => there && here.correct !== there.correct },
  { id: "neither", title: "wrong in both", needsTwo: true, holds: (here, there) => !here.correct && there?.correct === false },
];

function mentions(item, words) {
  const texts = [item.key, item.system, item.prompt, item.thinking, item.answer, item.options];
  return texts.some((text) => text?.toLowerCase().includes(words));
}

function isWanted([here, there], { test, verdict, cause, causeThere, search }) {
  return (!test || here.test === test.id)
    && (!verdict || verdict.holds(here, there))
    && (!cause || here.cause === cause.id)
    && (!causeThere || there?.cause === causeThere.id)
    && (!search || [here, there].some((item) => item && mentions(item, search.toLowerCase())));
}
