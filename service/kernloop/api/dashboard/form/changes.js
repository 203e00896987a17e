// From a filled form to a request, and from the daemon's objections back to the fields.

import { element } from "../common/dom.js";
import { reveal } from "../common/field.js";
import { named, reading, sentence, words } from "../common/format.js";
import { ROLES } from "./layout.js";

const roles = Object.keys(ROLES);
const asText = (value) => (Array.isArray(value) ? value.join(", ") : String(value ?? ""));

/** The fields whose values are no longer what they were. */
function changed(fields) {
  return fields.filter((field) => asText(field.read()) !== asText(field.was));
}

/** The fields' values at their paths. Null stands for an emptied field. */
function nested(fields) {
  const root = {};
  for (const { path, read } of fields)
    path.slice(0, -1).reduce((part, step) => (part[step] ??= {}), root)[path.at(-1)] =
      read() ?? null;
  return root;
}

/** The body of POST /v1/loops. */
export function newLoop(fields, { ids }) {
  const { name, ...config } = nested(changed(fields).filter((field) => field.read() !== undefined));
  for (const role of roles) config[role] = ids[role].map((id) => config[role][id]);
  return { name, config };
}

/** The body of PATCH /config: only what was changed here, so it undoes nobody else's change. */
export function patchOf(fields, { base, ids }) {
  const patch = nested(changed(fields));
  for (const role of roles) {
    const removed = base[role].filter((_, id) => !ids[role].includes(id));
    // A new signal goes under a key that no signal can have, in case it takes an old one's name.
    const kept = Object.entries(patch[role] ?? {});
    patch[role] = Object.fromEntries([
      ...removed.map(({ name }) => [name, null]),
      ...kept.map(([id, keys]) => [base[role][id]?.name ?? `\t${id}`, keys]),
    ]);
  }
  return patch;
}

/** Each change in words, as a list. It has no items if nothing changed. */
export function listChanges(fields, { base, ids }) {
  const isOld = ({ path: [role, id] }) => !(role in ROLES) || id in base[role];
  const lines = changed(fields).flatMap((field) => {
    const { path, title, was, read, show = asText } = field;
    if (!isOld(field)) return path[2] === "name" ? `Add ${read()} to the ${path[0]}` : [];
    const what = path[0] in ROLES ? `${base[path[0]][path[1]].name}, ${path[2]}` : title;
    const [from, to] = [was, read()].map((value) => (asText(value) ? show(value) : "default"));
    return `${what}: from ${from} to ${to}`;
  });
  const removed = roles.flatMap((role) => base[role].filter((_, id) => !ids[role].includes(id)));
  const items = [...lines, ...removed.map(({ name }) => `Remove ${name}`)];
  return element(
    "ul",
    items.map((line) => element("li", line)),
  );
}

/** What a patch will do to the loop as it runs now. */
export function consequences(patch, { base, ids }, loop) {
  const isRearranged = (role) => String(ids[role]) !== String([...base[role].keys()]);
  const leftOutside = (role, values) =>
    loop.config[role].flatMap((signal, i) => {
      const { min, max } = { ...signal, ...patch[role][signal.name] };
      const isNews = min !== signal.min || max !== signal.max;
      const nearest = Math.min(Math.max(values[i], min), max);
      const now = named([signal], [values[i]]);
      return isNews && values[i] !== null && nearest !== values[i]
        ? [[now, reading(nearest, signal)]]
        : [];
    });
  return [
    "The change applies at the next sample.",
    ...leftOutside("inputs", loop.u).map(([now, to]) => `This moves ${now} to ${to} at once.`),
    ...leftOutside("outputs", loop.y).map(
      ([now]) => `The new range leaves out ${now}, which may trip the runaway alarm.`,
    ),
    roles.some(isRearranged) &&
      "Disconnect the plant first. It must then send and take the new signals, in order.",
    ["inputs", "outputs"].some(isRearranged) &&
      "The model is dropped unless each new signal takes an old one's place. In auto, a loop with no model tests the plant.",
    "sample_time" in patch &&
      "The plant must step at the new sample time. If the model does not fit it, it is dropped.",
  ];
}

/** Puts each of a 422's problems at its field. False if none of them belongs to a field. */
export function blame(invalid, fields, { ids }) {
  const names = fields.filter(({ path }) => path[2] === "name");
  const blamed = invalid.flatMap(({ key, message }) => {
    // A rule about one signal starts with its name, and then mentions the key at fault first.
    const signal = names.find(
      ({ read }) => message.startsWith(`${read()}: `) || message.startsWith(`${read()} cannot `),
    );
    const text = signal ? message.slice(signal.read().length).replace(/^:? /, "") : message;
    const [part, place, ...rest] = key.slice(key[0] === "config" ? 1 : 0);
    const path = signal?.path.slice(0, 2) ?? [part, ids[part]?.[place] ?? place, ...rest];
    const near = fields.filter((field) =>
      field.path.every((step, i) => step === (path[i] ?? step)),
    );
    // "raises" is also found as "raise".
    const mention = (field) => text.search(new RegExp(`\\b${field.path.at(-1)}?\\b`));
    const mentioned = near.filter((field) => near.length === 1 || mention(field) >= 0);
    const [culprit] = mentioned.sort((a, b) => mention(a) - mention(b));
    culprit?.complain(sentence(words(text.replace(/\.0\b|^\w+\.(?=\w)/g, ""))));
    return culprit ?? [];
  });
  reveal(blamed);
  return blamed.length > 0;
}
