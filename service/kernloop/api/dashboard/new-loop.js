// The form that creates a loop. The daemon checks every value, and its reason is shown as it is.

import { card, element, numberInput, select, table } from "./dom.js";
import { words } from "./format.js";
import { request } from "./rest.js";

// For each list of signals: its required numbers, its optional ones, and what they mean.
const ROLES = {
  inputs: [
    ["min", "max", "safe"],
    ["initial", "rate", "probe"],
    "What the loop moves. Safe is where it goes on a fault. Initial is its value at takeover, rate its largest change per second, and probe the plant test's largest move.",
  ],
  outputs: [["min", "max"], ["weight"], "What it measures, and the range that each must stay in."],
  disturbances: [
    ["min", "max"],
    [],
    "Optional. Measured signals that it cannot move, for feedforward.",
  ],
};

export function showNewLoop(main) {
  const name = element("input", {
    required: true,
    maxLength: 64,
    pattern: "[A-Za-z0-9][\\w.\\-]*",
    title: "Letters, digits, _ . and -",
  });
  const sampleTime = numberInput(null, { required: true, min: 0 });
  const settlingTime = numberInput(null, { min: 0, placeholder: "optional" });
  const mode = select(null, [
    ["Manual: nothing moves yet", "manual"],
    ["Shadow: learn and advise", "shadow"],
    ["Auto: test the plant, then control", "auto"],
  ]);
  const law = select(null, [["predictive"], ["pid"], ["kpca-nn"]]);
  const model = element("input", { type: "file", accept: ".json" });
  const lists = Object.keys(ROLES).map(signalList);
  const problem = element("p.notice.alarm", { role: "alert", hidden: true });
  const label = (text, field) => element("label", text, field);

  async function create(event) {
    event.preventDefault();
    const config = {
      mode: mode.value,
      sample_time: numberOf(sampleTime),
      settling_time: numberOf(settlingTime),
      controller: { law: law.value },
      ...Object.fromEntries(lists.map((list) => [list.role, list.read()])),
    };
    try {
      const file = model.files[0] && JSON.parse(await model.files[0].text());
      await request("POST", "v1/loops", { name: name.value, config, model: file });
      location.hash = `#/loops/${name.value}`;
    } catch (error) {
      problem.hidden = false;
      problem.textContent = `Not created: ${error.message}`;
    }
  }

  main.replaceChildren(
    element(
      "form.new-loop",
      { onsubmit: create },
      element("h1", "New loop"),
      card(
        "Loop",
        element("div.fields", [
          label("Name", name),
          label("Sample time, s", sampleTime),
          label("Rough settling time, s", settlingTime),
          label("Starting mode", mode),
          label("Law", law),
          label("Model file, to skip the plant test", model),
        ]),
      ),
      lists.map((list) => list.node),
      problem,
      element("button.primary", "Create loop"),
    ),
  );
  name.focus();
}

function numberOf(field) {
  return field.value === "" ? undefined : field.valueAsNumber;
}

function signalList(role) {
  const [required, optional, help] = ROLES[role];
  const keys = [...required, ...optional];
  const noun = role.slice(0, -1);
  const body = element("tbody");

  function addRow() {
    const fields = [
      element("input", { required: true, maxLength: 100, ariaLabel: `${noun} name` }),
      ...required.map((key) => numberInput(`${noun} ${key}`, { required: true })),
      ...optional.map((key) => numberInput(`${noun} ${key}`, { placeholder: "optional" })),
      element("button", { type: "button", onclick: () => row.remove() }, "Remove"),
    ];
    const row = element(
      "tr",
      fields.map((field) => element("td", field)),
    );
    body.append(row);
  }

  function readRow(row) {
    const [name, ...numbers] = row.querySelectorAll("input");
    return {
      name: name.value,
      ...Object.fromEntries(keys.map((key, i) => [key, numberOf(numbers[i])])),
    };
  }

  if (role !== "disturbances") addRow();
  const add = element("button", { type: "button", onclick: addRow }, `Add ${noun}`);
  const node = card(
    words(role),
    element("p.muted", help),
    table([...["name", ...keys].map(words), ""], body),
    add,
  );
  return { role, node, read: () => [...body.rows].map(readRow) };
}
