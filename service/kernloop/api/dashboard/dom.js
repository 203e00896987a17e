// Builds and updates the page. Strings only ever become text nodes, so users' text stays text.

/** element("td.number", {title: "…"}, "text", child): a tag with classes, properties, children. */
export function element(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  if (content[0]?.constructor === Object) Object.assign(node, content.shift());
  node.append(...content.flat());
  return node;
}

/** Unchanged text is left alone: that saves a layout and keeps the operator's selection. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setBadge(node, { text, level }) {
  setText(node, text);
  node.className = `badge ${level}`;
}

export function card(title, ...content) {
  return element("section.card", element("h2", title), ...content);
}

export function table(headings, body) {
  const cells = headings.map((heading) => element("th", heading));
  return element("table", element("thead", element("tr", cells)), body);
}

export function numberInput(label, properties = {}) {
  return element("input", { type: "number", step: "any", ariaLabel: label, ...properties });
}

export function select(label, options) {
  const choices = options.map(([text, value = text]) => new Option(text, value));
  return element("select", { ariaLabel: label }, choices);
}

export function saveAs(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
