// The page of `show` and `diff`: one benchmark's functions, source and tables, and growth plots.

const NAMES = readData("names");
const SOURCES_OPEN = 3;
const PLOTS_AT_ONCE = 12;

// A cell with a bar behind its number.
function barCell(value, greatest, text, style) {
  const cell = numberCell(value, text);
  cell.classList.add("meter", style);
  cell.style.setProperty("--part", `${100 * ratio(magnitude(value), greatest)}%`);
  return cell;
}

const deltaCell = (delta, greatest) =>
  barCell(delta, greatest, delta ? signed(delta) : "", delta > 0 ? "up" : "down");

function functionTable(view, isDiff, sources) {
  const functions = unpack(view.functions);
  const [[others, othersCost]] = unpack(view.rest);
  const total = unpack(view.frames.split(",", 1)[0])[0][4];
  const greatest = largest(functions.map(([, , a, b]) => magnitude(isDiff ? b - a : a)));

  function nameCell(name, place) {
    const title = NAMES[name];
    const label = sources.has(title)
      ? el("button", { type: "button", class: "clip link", title, click: () => sources.reveal(title, true) }, title)
      : el("span", { class: "clip", title }, title);
    return el("td", { class: "name" }, label, " ", el("span", { class: "quiet" }, NAMES[place]));
  }
  const resultRow = ([name, place, self, inclusive, calls]) => el("tr", {},
    nameCell(name, place), barCell(self, greatest, count(self), "own"),
    numberCell(self, share(self, total)), numberCell(inclusive), numberCell(calls, calls ? count(calls) : "-"));
  const changeRow = ([name, place, base, head, cause]) => el("tr", {},
    nameCell(name, place), deltaCell(head - base, greatest), numberCell(base), numberCell(head),
    el("td", { class: "cause" }, NAMES[cause]));

  const columns = isDiff
    ? [["function"], ["delta", true], ["base", true], ["head", true], ["cause"]]
    : [["function"], ["self", true], ["share", true], ["inclusive", true], ["calls", true]];
  const rows = functions.map(isDiff ? changeRow : resultRow);
  const node = sortable(table(columns, rows));
  node.className = `functions ${isDiff ? "changes" : ""}`;
  if (others) {
    node.append(el("tfoot", {}, el("tr", {},
      el("td", {}, `${plural(others, "other function")} (--all lists them)`),
      numberCell(othersCost, (isDiff ? signed : count)(othersCost)))));
  }
  return { node, search: (query) => filterRows(rows, query) };
}

function sourceTable(text, isDiff) {
  const lines = unpack(text);
  const cost = (line) => (isDiff ? line[4] - line[3] : line[2]);
  const greatest = largest(lines.map((line) => magnitude(cost(line))));
  const indents = lines.map(([, code]) => NAMES[code].search(/\S/)).filter((start) => start >= 0);
  const indent = indents.reduce((a, b) => Math.min(a, b), Infinity);
  const blank = (value) => numberCell(value, value ? count(value) : "");
  const rows = lines.map((line, index) => {
    const [number, code] = line;
    const edit = isDiff && NAMES[line[2]];
    const skips = index && edit !== "removed" && number > lines[index - 1][0] + 1n;
    return el("tr", { class: `${edit || ""} ${skips ? "skips" : ""}` },
      isDiff
        ? [deltaCell(cost(line), greatest), blank(line[3]), blank(line[4])]
        : barCell(cost(line), greatest, cost(line) ? count(cost(line)) : "", "own"),
      el("td", { class: "number quiet" }, String(number || "?")),
      isDiff && el("td", { class: "edit" }, edit),
      el("td", { class: "code" }, el("code", {}, NAMES[code].slice(indent))));
  });
  const costs = isDiff ? ["delta", "base", "head"] : ["self"];
  return table([...[...costs, "line"].map((title) => [title, true]), ...(isDiff ? [[""]] : []), ["source"]], rows);
}

function sourceList({ sources, moreSources, diff }) {
  const first = new Map();
  const blocks = sources.map(([name, file, hasText, , lines], index) => {
    const body = el("div", { class: `scroll source ${diff ? "changes" : "tall"}` });
    const build = () => body.firstChild ?? body.append(sourceTable(lines, diff));
    const node = el("details", { open: index < SOURCES_OPEN && hasText && "", toggle: build },
      el("summary", {}, el("code", { class: "clip", title: name }, name), " ", el("span", { class: "quiet" }, file)), body);
    if (node.open) build();
    if (!first.has(name)) first.set(name, node);
    return node;
  });
  const more = moreSources && el("p", { class: "quiet" }, "Smaller functions are left out (--all keeps them).");
  return {
    node: blocks.length > 0 && el("div", { id: "sources" }, el("h3", {}, "Source"), blocks, more),
    has: (name) => first.has(name),
    reveal(name, go) {
      const node = first.get(name);
      if (node) node.open = true;
      if (!go) return;
      node.firstChild.focus({ preventScroll: true });
      node.scrollIntoView({ block: "nearest" });
    },
  };
}

function profile(data) {
  const sources = sourceList(data);
  const [graphPane, tablePane] = [el("div"), el("div", { class: "scroll tall" })];
  const search = el("input", {
    type: "search", placeholder: "Search functions", "aria-label": "Search functions", input: applySearch,
  });
  const tabs = data.views.map((view) => el("button", { type: "button", click: () => open(view) }, view.title));
  let parts = [];

  function applySearch() {
    parts.forEach((part) => part.search(search.value));
  }

  function open(view) {
    tabs.forEach((tab, index) => tab.setAttribute("aria-pressed", data.views[index] === view));
    parts = [
      flameGraph(view, { names: NAMES, isDiff: data.diff, unit: data.unit, onZoom: sources.reveal }),
      functionTable(view, data.diff, sources),
    ];
    graphPane.replaceChildren(parts[0].node);
    tablePane.replaceChildren(parts[1].node);
    if (search.value) applySearch();
  }

  open(data.views[0]);
  return {
    controls: [tabs.length > 1 && el("span", { class: "tabs" }, tabs), search],
    body: [graphPane, el("div", { class: "columns" },
      el("div", {}, el("h3", {}, data.diff ? "Functions whose own cost changed" : "Functions"), tablePane),
      sources.node)],
  };
}

function factTable({ title, headers, rows, numbers, open }) {
  const differs = (values) => !numbers && values.length > 1;
  const body = rows.map(([name, ...values]) => el("tr", { class: differs(values) && "edited" },
    el("th", { scope: "row" }, name),
    values.map((value) => el("td", {
      class: numbers ? "number" : "value", colspan: headers.length > 2 && values.length === 1 && 2,
    }, value))));
  const changed = rows.filter(([, ...values]) => differs(values)).length;
  return el("details", { open: open && "" },
    el("summary", {}, title, changed > 0 && el("span", { class: "badge" }, `${changed} changed`)),
    el("div", { class: "scroll facts" }, table(headers.map((header, i) => [header, numbers && i > 0]), body)));
}

function drawBenchmark(name, data) {
  const { controls, body } = data.views ? profile(data) : {};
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
    const words = [line.side, line.growth && `grows as ${line.growth}`].filter(Boolean).join(": ");
    return words && legendKey("M-12 0H12", `line ${style(line)}`, words);
  });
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
      width: 400, height: 240, xTitle: x, yTitle: y, allowLog: true,
      xTicks: sizes.map((size) => [size, count(size)]),
      lines: lines.map((line) => ({ style: style(line), points: line.points.map((each) => point(line, each)) })),
    }),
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
