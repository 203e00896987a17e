// The operator's controls. They show what the daemon reports, never what was merely asked for.

import { card, element, numberInput, setText } from "./dom.js";
import { number, reading, words } from "./format.js";

const PLANT_TEST = "The loop will move the inputs to test the plant. Go on?";

export function faceplate({ config }, send) {
  let latest;
  const button = (label, onclick) => element("button", { onclick }, label);
  const modes = ["manual", "shadow", "auto"].map((mode) => {
    const startsTest = () =>
      mode === "auto" &&
      latest.mode !== "auto" &&
      !latest.model.kind &&
      !latest.config.controller.nominal_gain;
    const node = button(
      words(mode),
      () => (!startsTest() || confirm(PLANT_TEST)) && send("PUT", "/mode", { mode }),
    );
    return { mode, node };
  });
  const outputs = config.outputs.map(gauge);
  const inputs = config.inputs.map(gauge);
  const setpoint = entries("Setpoint", config.outputs, (values) =>
    send("PUT", "/setpoint", { values }),
  );
  const manual = entries("Manual value", config.inputs, (values) =>
    send("PUT", "/manual", { values }),
  );
  const speed = entries("Speed", [{ name: "the loop", min: 0.05, max: 20 }], ([speed]) =>
    send("PUT", "/speed", { speed }),
  );
  const freeze = button("Freeze learning", () =>
    send("PUT", "/frozen", { frozen: !latest.frozen }),
  );
  const rollBack = button(
    "Roll back model",
    () => confirm("Go back to the model before this one?") && send("POST", "/rollback"),
  );
  const test = button("Test plant", () => confirm(PLANT_TEST) && send("POST", "/commissioning"));
  const paired = (gauges, { rows }) =>
    gauges.map((gauge, i) => element("div.signal", gauge.node, rows[i]));

  const node = card(
    "Faceplate",
    element(
      "div.buttons",
      { role: "group", ariaLabel: "Mode" },
      modes.map(({ node }) => node),
    ),
    element("div.group", paired(outputs, setpoint)),
    element("div.group.inputs", paired(inputs, manual)),
    element("div.group", speed.rows, freeze, element("div.buttons", rollBack, test)),
  );

  node.classList.add("faceplate");

  function update(loop) {
    latest = loop;
    modes.forEach(({ mode, node }) => (node.ariaPressed = mode === loop.mode));
    outputs.forEach((gauge, i) => gauge.show(loop.y[i], loop.setpoint[i]));
    inputs.forEach((gauge, j) => gauge.show(loop.u[j]));
    setpoint.show(loop.setpoint, loop.setpoint_from_steps && "Setpoint (by plant)");
    manual.show(
      loop.manual,
      (loop.mode !== "manual" || loop.alarm || loop.commissioning.running) && "Manual value",
    );
    speed.show([loop.config.controller.speed]);
    freeze.ariaPressed = loop.frozen;
    setText(freeze, loop.frozen ? "Resume learning" : "Freeze learning");
    rollBack.disabled = !loop.model.can_roll_back;
    test.disabled = loop.mode === "shadow" || loop.alarm || loop.commissioning.running;
    node.classList.toggle("old", !loop.connected);
  }
  return { node, update };
}

/** A signal's value, and where it stands in its range. */
function gauge(signal) {
  const [value, fill, mark] = [element("b"), element("div.fill"), element("div.mark")];
  const place = (x) =>
    `${100 * Math.min(Math.max((x - signal.min) / (signal.max - signal.min), 0), 1)}%`;
  return {
    node: element(
      "div.signal",
      element("div.readout", element("h3", signal.name), value),
      element("div.bar", fill, mark),
    ),
    show(now, target = null) {
      setText(value, reading(now, signal));
      fill.style.width = place(now ?? signal.min);
      mark.style.left = place(target);
      mark.hidden = target === null;
    },
  };
}

/** A field for each signal. Enter sends it, with the others as they stand. Escape gives up. */
function entries(label, signals, submit) {
  let current = [];
  const fields = signals.map(({ name, min, max }) =>
    numberInput(`${label} of ${name}`, { min, max, required: true }),
  );
  const rows = fields.map((field, i) => {
    field.oninput = () => field.classList.add("edited");
    field.addEventListener("keydown", ({ key }) => key === "Escape" && release(field));
    field.onwheel = () => field.blur(); // or scrolling the page would change the value
    async function onsubmit(event) {
      event.preventDefault();
      // Another channel with no value yet has to be typed in too.
      if (fields.some((other, j) => current[j] === null && !other.reportValidity())) return;
      const values = current.map((value, j) =>
        j === i || value === null ? fields[j].valueAsNumber : value,
      );
      if (await submit(values))
        fields.filter((_, j) => values[j] === fields[j].valueAsNumber).forEach(release);
    }
    return element(
      "form.entry",
      { onsubmit },
      element("span", label),
      field,
      element("button", "Set"),
    );
  });

  function release(field) {
    field.classList.remove("edited");
    field.blur();
  }

  function show(values, lockedLabel = false) {
    current = values;
    fields.forEach((field, i) => {
      if (lockedLabel) release(field);
      const isInUse = field.classList.contains("edited") || field === document.activeElement;
      if (!isInUse) field.value = values[i] === null ? "" : number(values[i], lockedLabel ? 4 : 8);
      field.disabled = rows[i].lastChild.disabled = Boolean(lockedLabel);
      setText(rows[i].firstChild, lockedLabel || label);
    });
  }
  return { rows, show };
}
