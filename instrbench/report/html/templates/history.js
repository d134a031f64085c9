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

function historyPlot({ axis: yTitle, points }) {
  const drawn = points.map((point) => {
    const [symbol, style] = LOOKS[markNames(point).find((mark) => mark in LOOKS)] ?? [];
    const [total, , change, , marks] = point.cells;
    const text = [`run ${point.x}: ${RUNS[point.x - 1][0]}`, `${total} (${change})`, marks, point.notes];
    return { ...point, symbol, style, text: text.filter(Boolean).join("\n") };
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
      lines: [...creeps, { style: "head", points: drawn }],
      xTicks: RUNS.map((_, index) => [index + 1, String(index + 1)]),
      xTitle: "run",
      yTitle,
      rules,
    }),
    el("figcaption", { class: "legend" }, keys, ruled && legendKey("M0 -9V9", "rule", ruled)));
}

function pointTable({ unit, points }) {
  const rows = points.map(({ x, cells, marks, notes }) => {
    const [file, created, commit] = RUNS[x - 1];
    return el("tr", { class: marks && "edited" },
      numberCell(x),
      el("td", { class: "name", title: created }, file),
      el("td", {}, el("code", {}, commit)),
      cells.slice(0, -1).map((text) => el("td", { class: "number" }, text)),
      el("td", {}, el("b", {}, cells.at(-1)), notes && el("div", { class: "value quiet" }, notes)));
  });
  const numbers = [unit, "delta", "change", "limit"].map((title) => [title, true]);
  return el("div", { class: "scroll tall" }, table([["run", true], ["file"], ["commit"], ...numbers, ["marks"]], rows));
}

startPage((name, data) => [el("h2", {}, name), historyPlot(data), pointTable(data)]);
