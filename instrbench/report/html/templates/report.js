// The page of `show` and `diff`: one benchmark's profile and tables, and the growth plots.

const PLOTS_AT_ONCE = 12;
const SIZES = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 15 });

function factTable({ title, headers, rows, numbers, changed, open }) {
  const differs = (values) => !numbers && values.length > 1;
  const body = rows.map(([name, ...values]) => el("tr", { class: differs(values) && "edited" },
    el("th", { scope: "row" }, name),
    values.map((value) => el("td", {
      class: numbers ? "number" : "value", colspan: headers.length > 2 && values.length === 1 && 2,
    }, value))));
  return el("details", { open: open && "" },
    el("summary", {}, title, changed > 0 && el("span", { class: "badge" }, `${changed} changed`)),
    el("div", { class: "scroll facts" }, table(headers.map((header, i) => [header, numbers && i > 0]), body)));
}

function drawBenchmark(name, data, place) {
  const { controls, body } = data.views ? profile(data, place, (to) => writeAddress("pushState", name, to)) : {};
  return [
    el("div", { class: "bar" }, el("h2", {}, name), el("span", { class: "quiet grow" }, data.headline), controls),
    remarkList(data.remarks),
    body,
    el("div", { class: "tables" }, data.tables.map(factTable)),
  ];
}

function growthFigure({ title, x, y, lines }, choose) {
  const style = (line) => (line.side === "base" ? "base" : "head");
  const sizes = [...new Set(lines.flatMap((line) => line.points.map((point) => point.x)))].sort((a, b) => a - b);
  const keys = lines.map((line) => {
    const words = [line.side, line.growth].filter(Boolean).join(": ");
    return words && legendKey("M-12 0H12", `line ${style(line)}`, words);
  });
  const reasons = new Set(lines.map((line) => line.reason).filter(Boolean));
  const point = (line, each) => ({
    ...each,
    text: line.side ? `${line.side}: ${each.text}` : each.text,
    activate() {
      choose(each.name);
      byId("detail").scrollIntoView();
    },
  });
  return [
    el("figcaption", {}, el("h3", {}, title), el("div", { class: "legend" }, keys)),
    plot({
      width: 400, height: 240, xTitle: x, yTitle: y, allowLog: true, leastSpan: 0.5,
      xTicks: sizes.map((size) => [size, SIZES.format(size)]),
      lines: lines.map((line) => ({ style: style(line), points: line.points.map((each) => point(line, each)) })),
    }),
    [...reasons].map((reason) => el("p", { class: "reason" }, reason)),
  ];
}

const chooseBenchmark = startPage(drawBenchmark);
readData("growth-data").forEach((family, index) => {
  const figure = byId("growth").appendChild(el("figure"));
  const draw = () => fill(figure, {}, growthFigure(family, chooseBenchmark));
  if (index < PLOTS_AT_ONCE) return draw();
  const watcher = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    draw();
  }, { rootMargin: "400px" });
  watcher.observe(figure);
});
