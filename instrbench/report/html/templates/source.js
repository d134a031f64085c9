// Annotated source: a block for each function and file.

const SOURCES_OPEN = 3;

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
