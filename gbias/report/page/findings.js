// What the page leads with: the differences that gbias.compare found, and the theorem's verdict.

const stepsText = steps => `step${steps.length > 1 ? "s" : ""} ${steps.map(whole).join(", ")}`;
const isOverTraining = ({ names }) => names[0] === names[1];
const sideText = ({ names, steps }, n) => `${names[n]} at ${stepsText(steps[n])}`;

function intervalText([, , difference, low, high]) {
  const interval = Number.isFinite(low)
    ? `95% interval ${FORMATS.change(low)} to ${FORMATS.change(high)}`
    : "no interval";
  return `${FORMATS.change(difference)} (${interval})`;
}

// A direction is claimed only where the interval leaves out zero.
function claimOf(finding) {
  const {
      names,
      steps,
      seeds,
      results: [own],
    } = finding,
    [first, second, , low, high] = own?.numbers ?? [];
  if (!own) return `${sideText(finding, 0)} is not compared with ${sideText(finding, 1)}.`;
  const [now, then] = [first, second].map(value => figureText(value)),
    way = high < 0 ? 0 : low > 0 ? 1 : 2;
  const caution = most(seeds) === 1 ? ", for one seed" : "";
  if (isOverTraining(finding)) {
    const moved = ["fell", "rose", "went"][way],
      doubt = way === 2 && Number.isFinite(low) ? ", and no change is shown" : caution;
    return `The effective rank of ${names[0]} ${moved} from ${then} at ${stepsText(steps[1])} to ${now} at ${stepsText(steps[0])}${doubt}.`;
  }
  const [ours, theirs] = [sideText(finding, 0), sideText(finding, 1)];
  if (way === 2)
    return `No difference in effective rank is shown between ${ours} and ${theirs}: ${now} against ${then}.`;
  return `${ours} has a ${["lower", "higher"][way]} effective rank than ${theirs}: ${now} against ${then}${caution}.`;
}

function findingParagraph(finding) {
  const [own, atOne] = finding.results,
    level = ({ numbers }) => `chance is ${figureText(numbers[5])}`;
  const what = most(finding.seeds) === 1 ? "smoothed medians" : "seeds' means";
  const sentences = [
    own &&
      `For the ${finding.subject} at ${depthText(own.depth)}, the ${what} differ by ${intervalText(own.numbers)}, and ${level(own)}.`,
    atOne &&
      `At p = 1 it is ${figureText(atOne.numbers[0])} against ${figureText(atOne.numbers[1])}, a difference of ${intervalText(atOne.numbers)}, and ${level(atOne)}.`,
  ];
  const method = element("span", { className: "help" }, finding.notes.join(" "));
  return element("p", {}, element("strong", {}, claimOf(finding)), ` ${sentences.filter(Boolean).join(" ")} `, method);
}

// The first name against the second, and against its own start. The panel of differences has the rest.
function leadParagraphs(view) {
  const own = DATA.findings.filter(({ names }) => names[0] === view.run.name);
  const paragraphs = [own.find(one => !isOverTraining(one)), own.find(isOverTraining)]
    .filter(Boolean)
    .map(findingParagraph);
  const reading = Reading.at(view.tensor, view.run, view.step);
  if (!paragraphs.length && reading.seeds.length) {
    const [rank, chance] = [reading.figure("rank", view.depth).value, reading.chanceRank(view.depth)].map(value =>
      figureText(value),
    );
    const claim = `The effective rank of ${reading.name} is ${rank}, against ${chance} by chance.`;
    paragraphs.push(
      element(
        "p",
        {},
        element("strong", {}, claim),
        ` That is for the ${view.tensor.name} at ${depthText(view.depth)}.`,
      ),
    );
  }
  for (const { name, runs } of DATA.groups.filter(group => group.runs[0].control))
    paragraphs.push(element("p", { className: "help" }, `“${name}” is a control: ${runs[0].control}.`));
  if (DATA.groups.length === 1)
    paragraphs.push(
      element(
        "p",
        { className: "help" },
        "The page has no control run. One on shuffled labels would show whether this comes from what was learnt.",
      ),
    );
  return paragraphs;
}

function verdictOf({ theorem, depth }) {
  const unmet = Object.keys(theorem ?? {}).filter(assumption => !theorem[assumption]);
  if (!theorem)
    return "These are measurements. The theorem of “Implicit Bias of Linear Equivariant Networks” covers only linear, full-width G-CNNs, and this model is not known to be one.";
  if (unmet.length)
    return `These are measurements. This network is outside the theorem, which assumes: ${unmet.join(", ")}.`;
  return `The theorem covers this network. If descent on the exponential loss separates the data and converges in direction, it ends at a stationary point of the norm at depth ${depth}, for its margin.`;
}

function verdictParagraphs() {
  const runs = DATA.groups.flatMap(({ name, runs }) =>
    runs.map(run => [verdictOf(run), name + (run.model ? ` (${run.model})` : "")]),
  );
  return distinct(runs.map(([verdict]) => verdict)).map(verdict => {
    const names = distinct(runs.filter(([text]) => text === verdict).map(([, name]) => name));
    return element("p", {}, `${listed(names, 5)}: ${verdict}`);
  });
}
