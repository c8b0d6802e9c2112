// The text beside the drawing. Strings become text nodes, never markup.

const FIRST_ROWS = 10;
const MORE_ROWS = 50;

function h(tag, kind, ...children) {
  const element = document.createElement(tag);
  if (kind) element.className = kind;
  element.append(...children.filter((child) => child !== null && child !== ""));
  return element;
}

function button(kind, onClick, ...children) {
  const element = h("button", kind, ...children);
  element.addEventListener("click", onClick);
  return element;
}

function figure(number) {
  const size = Math.abs(number);
  if (size >= 1e15 || (size && size < 1e-3)) return number.toExponential(2);
  const digits = size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 };
  return number.toLocaleString("en", digits);
}

function compact(number) {
  if (Math.abs(number) < 1e4 || Math.abs(number) >= 1e15) return figure(number);
  return number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
}

function counted(count, noun) {
  return `${figure(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

// The first rows of a long list, and a button for the next ones.
function paged(holder, items, rowOf, first = FIRST_ROWS) {
  let shown = 0;
  const more = button("link", () => extend(MORE_ROWS));
  const extend = (count) => {
    holder.append(...items.slice(shown, (shown += count)).map(rowOf));
    more.hidden = shown >= items.length;
    more.textContent = `${figure(items.length - shown)} more`;
  };
  extend(first);
  return h("div", "", holder, more);
}

function tile(name, value, below, kind = "") {
  return h("div", "figure", h("span", "soft", name), h("b", kind, value), below);
}

function changeTile(name, before, after) {
  const percent = before > 0 ? 100 * (after / before - 1) : 0;
  const size = Math.abs(percent).toFixed(Math.abs(percent) < 9.95 ? 1 : 0);
  const text = percent ? `${percent < 0 ? "−" : "+"}${size}%` : "same";
  const below = `${compact(before)} → ${compact(after)}`;
  return tile(name, text, below, after < before ? "good" : "");
}

function beforeAndAfter({ before, after }, find) {
  const count = (side, op) => (Object.hasOwn(side.ops, op) ? side.ops[op] : 0);
  const rows = [...new Set([...Object.keys(before.ops), ...Object.keys(after.ops)])]
    .map((op) => [op, count(before, op), count(after, op)])
    .sort((a, b) => Math.abs(b[1] - b[2]) - Math.abs(a[1] - a[2]));
  const head = h("tr", "", ...["op", "before", "after"].map((name) => h("th", "", name)));
  const rowOf = ([op, old, now]) =>
    h(
      "tr",
      old === now ? "soft" : "",
      h("td", "", button("", () => find(op), op)),
      h("td", "", figure(old)),
      h("td", "", figure(now)),
    );
  const totals = Object.keys(before).filter((name) => name !== "ops");
  const tiles = totals.map((name) =>
    changeTile(name.replaceAll("_", " "), before[name], after[name]),
  );
  return [
    h("div", "figures", ...tiles),
    h("h2", "", "Before and after"),
    paged(h("table", "", head), rows, rowOf, 8),
  ];
}

function ruleLists(model, rules, find) {
  const made = rules.map(() => 0);
  const chosen = rules.map(() => 0);
  model.maker.forEach((rule, node) => {
    if (rule < 0) return;
    made[rule]++;
    if (model.isChosen(node)) chosen[rule]++;
  });
  const list = (indices, countOf) =>
    paged(h("div", "rules"), indices, (at) => {
      const { name, equation } = rules[at];
      const parts = [
        h("div", "split", h("span", "", name), h("span", "soft", countOf(at))),
        h("div", "code soft clip", equation),
      ];
      const row = made[at]
        ? button("row", () => find(`rule:${name}`), ...parts)
        : h("div", "row", ...parts);
      row.title = equation;
      return row;
    });
  const all = [...rules.keys()];
  const winners = all.filter((at) => chosen[at]).sort((a, b) => chosen[b] - chosen[a]);
  const others = all.filter((at) => !chosen[at] && rules[at].fired);
  return [
    h("h2", "", "Rules that made chosen nodes"),
    winners.length
      ? list(winners, (at) => counted(chosen[at], "node"))
      : h("p", "soft", "Every chosen node was in the input."),
    others.length ? h("h2", "", "Other rules that fired") : null,
    list(others, (at) => `${figure(rules[at].fired)}×`),
  ];
}

function runNotes(report) {
  const size = `${counted(report.iterations, "iteration")} and ${counted(report.enodes, "e-node")}`;
  const grower = Object.keys(report.growth)[0];
  const stop = report.stop_reason === "saturated"
    ? `Saturated after ${size}.`
    : `Stopped at the ${report.stop_reason.replace("-", " ")}, after ${size}.` +
      (grower ? ` The rule that added most is ${grower}.` : "");
  const declined = Object.entries(report.declined);
  return [stop, ...declined.map(([reason, count]) => `Declined ${figure(count)}: ${reason}.`)];
}

function summaryOf(model, { report, rules }, { find, go }) {
  const parts = [];
  let notes = [];
  if (report.before) {
    parts.push(...beforeAndAfter(report, find), ...ruleLists(model, rules, find));
    notes = runNotes(report);
  } else {
    const bound = report.lower_bound === null ? "" : `at least ${compact(report.lower_bound)}`;
    const tiles = [
      tile("cost", compact(model.total), report.optimal ? "optimal" : bound, "good"),
      tile("chosen nodes", compact(model.after.size), `of ${figure(model.op.length)}`),
    ];
    const counts = new Map();
    for (const eclass of model.after) {
      const node = model.pick[eclass];
      const op = splitLabel(model.label(node))[0];
      const [count, cost] = counts.get(op) ?? [0, 0];
      counts.set(op, [count + 1, cost + model.cost[node]]);
    }
    const head = h("tr", "", ...["op", "nodes", "cost"].map((name) => h("th", "", name)));
    const rowOf = ([op, [count, cost]]) =>
      h(
        "tr",
        "",
        h("td", "", button("", () => find(op), shorten(op, 60))),
        h("td", "", figure(count)),
        h("td", "", compact(cost)),
      );
    const rows = [...counts].sort((a, b) => b[1][1] - a[1][1]);
    parts.push(h("div", "figures", ...tiles), h("h2", "", "Chosen ops"));
    parts.push(paged(h("table", "", head), rows, rowOf));
  }
  const rootRow = (root) => nodeRow(model, model.members[root][0], go);
  parts.push(h("h2", "", "Roots"), paged(h("div"), model.roots, rootRow, 5));
  notes.push(...report.warnings);
  if (notes.length) parts.push(h("h2", "", "The run"), ...notes.map((n) => h("p", "soft", n)));
  return h("div", "", ...parts);
}

function nodeRow(model, node, go) {
  const eclass = model.eclass[node];
  const nameOf = (child) => splitLabel(model.label(model.members[child][0]))[0];
  const operands = model.childrenOf(node).slice(0, 6).map(nameOf).join(", ");
  const name = h("span", `clip key ${model.role(node)}`, model.label(node));
  if (operands) name.append(h("span", "soft", ` (${operands})`));
  const place = `#${shorten(model.ids[eclass], 14)}`;
  return button("row", () => go(eclass, node), h("div", "split", name, h("span", "soft", place)));
}

function cardOf(model, node, rules, go) {
  let verdict = h("span", "good", "chosen");
  if (!model.isChosen(node)) {
    const { barred, change } = model.costWith(node);
    const text = change ? `total ${change < 0 ? "−" : "+"}${figure(Math.abs(change))}` : "a tie";
    verdict = barred ? h("span", "soft", barred) : h("span", change > 0 ? "bad" : "soft", text);
  }
  const rule = rules[model.maker?.[node]];
  const operand = (child) =>
    button("clip", () => go(child), splitLabel(model.label(model.members[child][0])).join(" "));
  return h(
    "div",
    `card ${model.role(node)}`,
    h("b", "", shorten(model.label(node), 400)),
    h("div", "split", h("span", "soft", `cost ${figure(model.cost[node])}`), verdict),
    model.maker && h("div", "soft", rule ? `made by ${rule.name}` : "in the input"),
    rule ? h("div", "code soft", rule.equation) : null,
    paged(h("div", "operands"), model.childrenOf(node), operand),
  );
}

function inspectorOf(model, eclass, marked, rules, go) {
  const members = [...model.members[eclass]];
  if (members.indexOf(marked) >= FIRST_ROWS) {
    members.splice(1, 0, ...members.splice(members.indexOf(marked), 1));
  }
  const users = model.users[eclass].sort(model.order);
  const use = model.isRoot.has(eclass) ? "A root" : model.after.has(eclass) ? "Used" : "Not used";
  return h(
    "div",
    "",
    h("h2", "", `E-class #${model.ids[eclass]}`),
    h("div", "code", `${model.texts[model.variable[eclass]]} ${model.typeOf(eclass)}`.trim()),
    h("p", "soft", `${use}, with ${counted(members.length, "way")} to compute it.`),
    paged(h("div"), members, (node) => cardOf(model, node, rules, go)),
    users.length ? h("h2", "", "Used by") : null,
    paged(h("div"), users, (node) => nodeRow(model, node, go)),
  );
}
