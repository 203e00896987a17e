// Shows the view that the address names: #/ (all loops), #/new or #/loops/NAME.

import { setText } from "./dom.js";
import { count } from "./format.js";
import { showLoop } from "./loop.js";
import { showNewLoop } from "./new-loop.js";
import { showOverview } from "./overview.js";
import { markFresh, poll } from "./poll.js";
import { get } from "./rest.js";

let current = new AbortController();

/** Every view keeps the count of alarms in sight, whichever loop they are on. */
async function readLoops(signal) {
  const loops = await get("v1/loops", signal);
  const alarms = loops.filter((loop) => loop.alarm).length;
  const badge = document.getElementById("alarms");
  badge.hidden = alarms === 0;
  setText(badge, count(alarms, "alarm"));
  return loops;
}

function route() {
  current.abort();
  current = new AbortController();
  const view = current.signal;
  const main = document.querySelector("main");
  const name = location.hash.match(/^#\/loops\/(\w[\w.-]*)$/)?.[1];
  document.title = name ? `${name} · kernloop` : "kernloop";
  if (name) {
    showLoop(main, view, name);
    poll(view, 5000, readLoops);
  } else if (location.hash === "#/new") {
    showNewLoop(main);
    poll(view, 2000, (signal) => readLoops(signal).then(markFresh));
  } else {
    showOverview(main, view, readLoops);
  }
}

addEventListener("hashchange", route);
route();
