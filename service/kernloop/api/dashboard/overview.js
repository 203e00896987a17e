// All loops, the worst first. Only one page of rows exists, however many loops there are.

import { element, setBadge, setText, table } from "./dom.js";
import { count, duration, health, number, percent, words } from "./format.js";
import { markFresh, poll } from "./poll.js";

const PAGE = 50;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const values = (list) => list.map((value) => number(value)).join(", ");

const COLUMNS = {
  Mode: (loop) => words(loop.mode),
  Output: (loop) => values(loop.y),
  Setpoint: (loop) => values(loop.setpoint),
  Input: (loop) => values(loop.u),
  Model: (loop) => (loop.model.kind ?? "none") + (loop.frozen ? ", frozen" : ""),
  "Step, p99": (loop) => duration(loop.step_time.p99, 2),
};

const TILES = {
  Loops: () => true,
  "In auto": (loop) => loop.mode === "auto",
  Alarms: (loop) => loop.health.level === "alarm",
  Warnings: (loop) => loop.health.level === "warning",
};

export function showOverview(main, view, readLoops) {
  let loops = [];
  let page = 0;
  const turn = (step) => () => {
    page += step;
    draw();
  };
  const tiles = Object.keys(TILES).map((title) => element("div.tile", element("b", "–"), title));
  const filter = element("input", {
    type: "search",
    placeholder: "Filter by name",
    ariaLabel: "Filter by name",
    oninput: draw,
  });
  const previous = element("button", { onclick: turn(-1), hidden: true }, "Previous");
  const next = element("button", { onclick: turn(1), hidden: true }, "Next");
  const position = element("span.muted");
  const storage = element("p.notice.alarm", { role: "alert", hidden: true });
  const body = element("tbody");
  const empty = element(
    "p.empty",
    { hidden: true },
    "No loops yet. ",
    element("a", { href: "#/new" }, "Create one."),
  );
  main.replaceChildren(
    storage,
    element("div.tiles", tiles),
    element(
      "section.card.overview",
      element("div.toolbar", filter, element("span.spacer"), position, previous, next),
      element("div.scroll", table(["Loop", "Health", ...Object.keys(COLUMNS)], body)),
      empty,
    ),
  );

  function draw() {
    Object.entries(TILES).forEach(([title, counts], i) => {
      const n = loops.filter(counts).length;
      setText(tiles[i].firstChild, n.toLocaleString("en"));
      tiles[i].dataset.lit = n ? title : "";
    });
    const fault = loops.find((loop) => loop.storage_alarm)?.storage_alarm;
    storage.hidden = !fault;
    setText(storage, fault ? `Storage: ${fault}` : "");
    const wanted = filter.value.trim().toLowerCase();
    const matching = loops.filter((loop) => loop.name.toLowerCase().includes(wanted));
    const pages = Math.ceil(matching.length / PAGE);
    page = Math.max(0, Math.min(page, pages - 1));
    const shown = matching.slice(page * PAGE, (page + 1) * PAGE);
    while (body.rows.length > shown.length) body.deleteRow(-1);
    shown.forEach((loop, i) => fill(body.rows[i] ?? body.appendChild(newRow()), loop));
    const range = pages > 1 ? `${page * PAGE + 1}–${page * PAGE + shown.length} of ` : "";
    setText(position, range + count(matching.length, "loop"));
    previous.hidden = next.hidden = pages < 2;
    previous.disabled = page === 0;
    next.disabled = page === pages - 1;
    empty.hidden = loops.length > 0;
  }

  poll(view, 1000, async (signal) => {
    loops = (await readLoops(signal)).map((loop) => ({ ...loop, health: health(loop) }));
    loops.sort((a, b) => a.health.rank - b.health.rank || byName(a.name, b.name));
    draw();
    markFresh();
  });
}

function newRow() {
  const cells = Object.keys(COLUMNS).map(() => element("td"));
  return element("tr", element("td", element("a")), element("td", element("span")), cells);
}

function fill(row, loop) {
  const [link, badge] = [row.cells[0].firstChild, row.cells[1].firstChild];
  setText(link, loop.name);
  link.href = `#/loops/${loop.name}`;
  const progress = loop.health.level === "busy" ? ` ${percent(loop.commissioning.progress)}` : "";
  setBadge(badge, { ...loop.health, text: loop.health.text + progress });
  Object.values(COLUMNS).forEach((text, i) => setText(row.cells[i + 2], text(loop)));
  row.classList.toggle("old", !loop.connected);
}
