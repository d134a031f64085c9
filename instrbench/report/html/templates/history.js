// The page of `history`: one benchmark's plot, and the same points as a table.

const RUNS = readData("runs");

// The first of a point's marks that is here gives its symbol and style.
const LOOKS = {
  "step up": ["up", "up"],
  "step down": ["down", "down"],
  drift: ["diamond", "drift"],
  failed: ["cross", "absent"],
  missing: ["dash", "absent"],
};
const RULES = ["environment", "incomparable"];

const markNames = ({ marks = [], falls }) =>
  marks.map((mark) => (mark === "step" ? `step ${falls ? "down" : "up"}` : mark));

// A point's run, commit and change, in sentences.
function describePoint({ x, cells: [total, delta, change, , marks], notes, previous }, unit) {
  const [file, created, commit] = RUNS[x - 1];
  const known = (...texts) => texts.filter((text) => text && text !== "-");
  const since = previous && `${known(delta, change).join(", ")} since ${known(`run ${previous}`, RUNS[previous - 1][2]).join(", ")}`;
  return known(
    `Run ${x}: ${known(file !== commit && file, known(commit).length && `commit ${commit}`, created).join(", ")}`,
    known(known(total).length && `${total} ${unit}`, since, marks).join("; "),
    notes,
  ).join("\n");
}

function historyPlot({ axis: yTitle, unit, points }, choose) {
  const drawn = points.map((point) => {
    const [symbol, style] = LOOKS[markNames(point).find((mark) => mark in LOOKS)] ?? [];
    return { ...point, symbol, style, text: describePoint(point, unit), activate: () => choose(point) };
  });
  const drifts = new Map(drawn.filter((point) => point.since).map((point) => [point.since, point.x]));
  const creeps = [...drifts].map(([from, to]) => ({
    style: "creep",
    bare: true,
    points: drawn.filter((point) => from <= point.x && point.x <= to),
  }));
  const rules = drawn.flatMap((point) => {
    const label = point.marks?.find((mark) => RULES.includes(mark));
    return label ? [{ x: point.x - 0.5, label, text: point.notes }] : [];
  });
  const marks = new Set(points.flatMap(markNames));
  const keys = Object.entries(LOOKS).filter(([mark]) => marks.has(mark))
    .map(([mark, [symbol, style]]) => legendKey(SYMBOLS[symbol], `point ${style}`, mark));
  const ruled = RULES.filter((mark) => marks.has(mark)).join(" or ");
  return el("figure", {},
    plot({
      width: Math.max(300, byId("detail").clientWidth - 34),
      height: 300,
      leastSpan: 0.02,
      lines: [...creeps, { style: "head", points: drawn }],
      xTicks: RUNS.map((_, index) => [index + 1, String(index + 1)]),
      xTitle: "run",
      yTitle,
      rules,
    }),
    el("figcaption", { class: "legend" }, keys, ruled && legendKey("M0 -9V9", "rule", ruled)));
}

function pointTable({ unit, points }) {
  const hasFiles = RUNS.some(([file, , commit]) => file !== commit); // A counted commit has no file.
  const rows = points.map(({ x, cells, marks, notes }) => {
    const [file, created, commit] = RUNS[x - 1];
    return el("tr", { class: marks && "edited" },
      numberCell(x),
      hasFiles && el("td", { class: "name", title: created }, file),
      el("td", {}, el("code", {}, commit)),
      cells.slice(0, -1).map((text) => el("td", { class: "number" }, text)),
      el("td", {}, el("b", {}, cells.at(-1)), notes && el("div", { class: "value quiet" }, notes)));
  });
  const numbers = [unit, "delta", "change", "limit"].map((title) => [title, true]);
  return el("div", { class: "scroll tall runs" }, table([["run", true], ...(hasFiles ? [["file"]] : []), ["commit"], ...numbers, ["marks"]], rows));
}

let redraw;

startPage((name, data) => {
  const [picture, runs] = [el("div"), pointTable(data)];
  const caption = el("p", { id: "point", class: "value", role: "status" }, "Choose a point for its run, commit and delta.");

  function choose(point) {
    caption.textContent = describePoint(point, data.unit);
    runs.querySelectorAll("tbody tr").forEach((row, index) => row.classList.toggle("chosen", data.points[index] === point));
    scrollWithin(runs, runs.querySelector(".chosen"));
    caption.scrollIntoView({ block: "nearest" });
  }

  redraw = () => refill(picture, historyPlot(data, choose));
  redraw();
  return [el("h2", {}, name), picture, caption, runs];
});
addEventListener("resize", () => redraw?.());
