// Exploring a profile: the graph, the table, the calls and the source follow one chosen function.

const SHARED = readData("shared");
const SOURCES_OPEN = 3;
const TEXTS = SHARED.texts;
// Functions with one label are the same, though a compiler split it or it moved to another file.
const FUNCTIONS = SHARED.functions.map(([name, place, short, label]) =>
  ({ name, place, short: short || name, label: label || name, text: `${name} ${place}`.toLowerCase() }));

// A cell with a bar behind its number.
function barCell(value, greatest, text, style) {
  const cell = numberCell(value, text);
  cell.classList.add("meter", style);
  cell.style.setProperty("--part", `${100 * ratio(magnitude(value), greatest)}%`);
  return cell;
}

const deltaCell = (delta, greatest) =>
  barCell(delta, greatest, delta ? signed(delta) : "", delta > 0 ? "up" : "down");

const nameCell = (owner, choose) => el("td", { class: "name" },
  el("button", { type: "button", class: "link", title: owner.name, click: () => choose(owner) }, owner.short),
  " ", el("span", { class: "quiet", title: owner.place }, owner.place.split("/").at(-1)));

function functionTable(view, isDiff, choose) {
  const functions = unpack(view.functions);
  const owners = functions.map(([number]) => FUNCTIONS[number]);
  const [[others, othersCost]] = unpack(view.rest);
  const total = unpack(view.frames.split(",", 1)[0])[0][3];
  const greatest = largest(functions.map(([, a, b]) => magnitude(isDiff ? b - a : a)));

  const resultCells = ([, self, inclusive, calls]) => [
    barCell(self, greatest, count(self), "own"), numberCell(self, share(self, total)),
    numberCell(inclusive), numberCell(calls, calls ? count(calls) : "-"),
  ];
  const changeCells = ([, base, head, cause]) =>
    [deltaCell(head - base, greatest), numberCell(base), numberCell(head), el("td", { class: "cause" }, TEXTS[cause])];

  const columns = isDiff
    ? [["function"], ["delta", true], ["base", true], ["head", true], ["cause"]]
    : [["function"], ["self", true], ["share", true], ["inclusive", true], ["calls", true]];
  const rows = functions.map((values, index) =>
    el("tr", {}, nameCell(owners[index], choose), (isDiff ? changeCells : resultCells)(values)));
  const node = sortable(table(columns, rows));
  node.className = `functions ${isDiff ? "changes" : "results"}`;
  if (others) {
    node.append(el("tfoot", {}, el("tr", {},
      el("td", {}, `${plural(others, "other function")} (--all lists them)`),
      numberCell(othersCost, (isDiff ? signed : count)(othersCost)))));
  }
  const box = el("div", { class: "scroll tall" }, node);
  return {
    node: box,
    owners,
    search: (matches) => rows.forEach((row, index) => { row.hidden = Boolean(matches) && !matches(owners[index]); }),
    chooseFirst() {
      const button = node.querySelector("tbody tr:not([hidden]) button");
      button?.focus();
      button?.click();
      return button;
    },
    mark(chosen) {
      rows.forEach((row, index) => row.classList.toggle("chosen", owners[index].label === chosen?.label));
      scrollWithin(box, node.querySelector(".chosen:not([hidden])"));
    },
  };
}

// The chosen function's callers and callees, the most expensive first. profile.py has the figures.
function callLists(view, { diff, callUnit }, choose) {
  const UNKNOWN = -1n;
  const calls = unpack(view.calls).map(([caller, callee, ...numbers]) => {
    const sides = diff ? [numbers.slice(0, 2), numbers.slice(2)] : [numbers];
    const isRecursive = sides.some(([times, cost]) => times > 0 && !cost);
    const isUnknown = numbers.includes(UNKNOWN);
    const [, cost] = sides.at(-1);
    const size = isRecursive || isUnknown ? undefined : cost - (diff ? numbers[1] : 0n);
    return { caller: FUNCTIONS[caller], callee: FUNCTIONS[callee], sides, size, isRecursive, isUnknown };
  });
  const isSum = (call) => ["[other callers]", "[all callers]"].includes(call.caller.label);
  const weight = ({ sides }) => Number(largest(sides.map(([, cost]) => cost)));
  calls.sort((a, b) => isSum(a) - isSum(b) || (isSum(a) ? 0 : weight(b) - weight(a)));
  const node = el("div", { id: "calls", tabindex: -1 });
  const figure = (value) => (value === UNKNOWN ? "?" : count(value));
  const wordCell = (word) => el("td", { class: "number quiet" }, word);

  function cells({ sides, size, isUnknown }, greatest) {
    const [times, cost] = sides.at(-1);
    const timesCell = numberCell(times, [...new Set(sides.map(([each]) => figure(each)))].join(" → "));
    const costCell = cost === UNKNOWN ? wordCell("?") : times && !cost ? wordCell("recursive") : numberCell(cost);
    if (size === undefined) return [diff && wordCell(isUnknown ? "?" : ""), costCell, timesCell];
    return diff ? [deltaCell(size, greatest), costCell, timesCell] : [barCell(cost, greatest, count(cost), "own"), timesCell];
  }

  function list(title, other, found) {
    const greatest = largest(found.map((call) => magnitude(call.size ?? 0n)));
    const rows = found.map((call) => el("tr", {},
      isSum(call) ? el("td", { class: "name quiet" }, call.caller.name) : nameCell(call[other], choose),
      cells(call, greatest)));
    const numbers = [
      ...(diff ? ["delta", `head ${callUnit}`] : [callUnit]),
      view.foldsRecursion ? "calls, with recursion" : "calls",
    ];
    return el("div", { class: `scroll calls ${title} ${diff ? "changes" : ""}` }, rows.length
      ? sortable(table([[title], ...numbers.map((each) => [each, true])], rows))
      : el("p", { class: "quiet" }, `No ${title} are stored.`));
  }

  function show(chosen) {
    if (!chosen) return refill(node, el("h3", {}, "Calls"), el("p", { class: "quiet" }, "Choose a function in the graph or the table."));
    const [callers, callees] = ["callee", "caller"].map((end) => calls.filter((call) => call[end].label === chosen.label));
    const listed = [...callers, ...callees];
    const notes = [
      "These figures are for the whole function, in all its frames.",
      listed.some((call) => call.isUnknown) && "? is unknown: that side did not store the call.",
      listed.some((call) => call.isRecursive) && "A recursive call's cost is part of the outermost call's.",
      view.trimmed && "Calls under 0.5% of the total are stored only with --full-detail.",
      view.calleesLeftOut && `The page leaves out the calls to ${plural(view.calleesLeftOut, "small function")} (--all keeps them).`,
    ];
    refill(node,
      el("h3", {}, el("code", {}, chosen.name), " ", el("span", { class: "quiet" }, chosen.place)),
      list("callers", "caller", callers), list("callees", "callee", callees.filter((call) => !isSum(call))),
      el("p", { class: "reason" }, notes.filter(Boolean).join(" ")));
  }

  return { node, show, owners: calls.flatMap((call) => [call.caller, call.callee]) };
}

// Annotated source: the lines of one function in one file.
function sourceTable(text, isDiff, hasText) {
  const lines = unpack(text);
  const cost = (line) => (isDiff ? line[4] - line[3] : line[2]);
  const greatest = largest(lines.map((line) => magnitude(cost(line))));
  const indents = lines.map(([, code]) => TEXTS[code].search(/\S/)).filter((start) => start >= 0);
  const indent = indents.reduce((a, b) => Math.min(a, b), Infinity);
  const blank = (value) => numberCell(value, value ? count(value) : "");
  const rows = lines.map((line, index) => {
    const [number, code] = line;
    const edit = isDiff && TEXTS[line[2]];
    const skips = hasText && index && edit !== "removed" && number > lines[index - 1][0] + 1n;
    return el("tr", { class: `${edit || ""} ${skips ? "skips" : ""}` },
      isDiff
        ? [deltaCell(cost(line), greatest), blank(line[3]), blank(line[4])]
        : barCell(cost(line), greatest, cost(line) ? count(cost(line)) : "", "own"),
      el("td", { class: "number quiet" }, String(number || "?")),
      isDiff && el("td", { class: "edit" }, edit),
      el("td", { class: "code" }, el("code", {}, TEXTS[code].slice(indent))));
  });
  const numbers = [...(isDiff ? ["delta", "base", "head"] : ["self"]), "line"].map((title) => [title, true]);
  return table([...numbers, ...(isDiff ? [[""]] : []), [hasText ? "source" : "no source text"]], rows);
}

// Lists the blocks that have text. `show(chosen)` puts one function's first, with or without text.
function sourceList({ sources, moreSources, diff }) {
  const node = el("div", { id: "sources" });
  const blocks = sources.map(([number, file, hasText, lines]) => ({ owner: FUNCTIONS[number], file, hasText, lines }));

  function draw({ owner, file, hasText, lines }, open) {
    const body = el("div", { class: `scroll source ${diff ? "changes" : "tall"}` });
    const build = () => body.firstChild ?? body.append(sourceTable(lines, diff, hasText));
    if (open) build();
    return el("details", { open: open && "", toggle: build },
      el("summary", {}, el("code", { title: owner.name }, owner.short), " ", el("span", { class: "quiet" }, file)), body);
  }

  function show(chosen) {
    const own = blocks.filter((block) => block.owner.label === chosen?.label);
    const others = blocks.filter((block) => block.hasText && !own.includes(block));
    const notes = [
      chosen && blocks.length && !own.length && `${chosen.short} has no ${diff ? "changed " : ""}lines here.`,
      !chosen && !others.length && "No text is stored. Choose a function for the costs of its lines.",
      moreSources && "Smaller functions are left out (--all keeps them).",
    ];
    node.hidden = !blocks.length;
    refill(node, el("h3", {}, "Source"),
      notes.map((note) => note && el("p", { class: "quiet" }, note)),
      own.map((block, index) => draw(block, index < SOURCES_OPEN)),
      others.map((block, index) => draw(block, !chosen && index < SOURCES_OPEN)));
  }

  return { node, show };
}

// `place` is the view and the function to open at. `onMove(place)` is called when the reader chooses others.
function profile(data, place, onMove) {
  const body = el("div");
  const search = el("input", {
    type: "search", placeholder: "Search functions", "aria-label": "Search functions", input: applySearch,
    keydown: leadingTo(() => functions.chooseFirst() || graph.chooseMatch()),
  });
  const found = el("span", { id: "found", class: "quiet", role: "status" });
  const tabs = data.views.map((view) => el("button", { type: "button", click: () => switchTo(view) }, view.title));
  const sources = sourceList(data);
  let graph, functions, calls, viewIndex;

  function applySearch() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = words.length > 0 && ((owner) => words.every((word) => owner.text.includes(word)));
    functions.search(matches);
    graph.search(matches);
    const labels = new Set(matches ? [...functions.owners, ...graph.owners].filter(matches).map((each) => each.label) : []);
    const some = `${plural(labels.size, "function")} ${labels.size === 1 ? "matches" : "match"}`;
    found.textContent = matches ? (labels.size ? some : "No function matches") : "";
  }

  function show(chosen) {
    functions.mark(chosen);
    calls.show(chosen);
    sources.show(chosen);
  }

  function choose(chosen) {
    show(chosen);
    onMove({ view: viewIndex, label: chosen?.label });
  }

  function chooseInList(chosen) {
    // A click among the calls replaces the button that has the focus.
    const wasInCalls = calls.node.contains(document.activeElement);
    graph.reveal(chosen);
    choose(chosen);
    if (wasInCalls) calls.node.focus({ preventScroll: true });
    calls.node.scrollIntoView({ block: "nearest" });
  }

  const wholeNote = () => el("span", { class: "reason" }, ", each in all its frames");

  function switchTo(view) {
    open(view);
    onMove({ view: viewIndex });
  }

  function open(view) {
    viewIndex = data.views.indexOf(view);
    tabs.forEach((tab, index) => tab.setAttribute("aria-pressed", index === viewIndex));
    graph = flameGraph(view, { isDiff: data.diff, unit: data.unit, onChoose: choose });
    functions = functionTable(view, data.diff, chooseInList);
    calls = callLists(view, data, chooseInList);
    refill(body, graph.node, el("div", { class: "columns" },
      el("div", {}, el("h3", {}, data.diff ? "Functions whose own cost changed" : "Functions", wholeNote()), functions.node),
      el("div", {}, calls.node, sources.node)));
    show();
    if (search.value) applySearch();
  }

  open(data.views[place.view] ?? data.views[0]);
  const linked = [...functions.owners, ...graph.owners, ...calls.owners].find((each) => each.label === place.label);
  if (place.label && !linked) found.textContent = `No function here is named “${place.label}”`;
  // The lists can scroll to a function only once they are in the page.
  if (linked) queueMicrotask(() => { graph.reveal(linked); show(linked); });
  return { controls: [tabs.length > 1 && el("span", { class: "tabs" }, tabs), found, search], body };
}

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
