// The state of the page. The address holds the place, so Back and links work.

const LEAST_SCALE = 0.8;
const BUDGETS = [5, 10, 18, 40, 80, 160, 320];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const state = { scene: -1, focus: -1, mode: "all", marked: -1, size: 2, found: new Set() };
const drawing = new Drawing(byId("canvas"), (eclass) => go(eclass));
let model = null;

function navigate({ scene = state.scene, mode = state.mode, focus = "" }) {
  const hash = `#${scene}/${mode}/${focus}`;
  if (location.hash !== hash) location.hash = hash;
  else arrive();
}

function go(eclass, marked = -1) {
  state.marked = marked;
  const nodes = model.visible(eclass, state.mode);
  const isDrawn = model.holds(eclass, state.mode) && (marked < 0 || nodes.includes(marked));
  byId("results").hidden = true;
  navigate({ focus: eclass, mode: isDrawn ? state.mode : "all" });
}

function arrive() {
  const [sceneText, mode, focusText] = location.hash.slice(1).split("/");
  const index = (text, count) => (/^\d+$/.test(text) && Number(text) < count ? Number(text) : -1);
  const scene = Math.max(index(sceneText, data.scenes.length), 0);
  if (scene !== state.scene) open(scene);
  state.mode = mode === "after" || (mode === "before" && model.start) ? mode : "all";
  state.focus = index(focusText, model.ids.length);
  if (!model.members[state.focus]?.length) state.focus = model.opening();
  if (state.focus < 0) {
    drawing.draw(model, new Map(), state);
    byId("inspector").replaceChildren(h("p", "soft", "This e-graph is empty."));
    return;
  }
  if (!model.roots.length) state.mode = "all";
  state.focus = model.nearest(state.focus, state.mode);
  byId("inspector").replaceChildren(inspectorOf(model, state.focus, state.marked, data.rules, go));
  redraw(LEAST_SCALE);
}

function open(scene) {
  state.scene = byId("scenes").selectedIndex = scene;
  state.marked = -1;
  model = new Model(data.scenes[scene]);
  state.found = new Set();
  byId("summary").replaceChildren(summaryOf(model, data, { find, go }));
  const keys = model.maker
    ? { made: "new", kept: "kept", dropped: "dropped", other: "not chosen" }
    : { made: "chosen", other: "not chosen" };
  byId("legend").replaceChildren(
    ...Object.entries(keys).map(([role, text]) => h("span", `key ${role}`, text)),
  );
}

function redraw(leastScale) {
  if (state.focus < 0) return;
  const { focus, mode, marked, size } = state;
  const shown = model.neighbourhood(focus, mode, BUDGETS[size], marked);
  drawing.draw(model, shown, state);
  drawing.frame(focus, leastScale);
  const count = mode === "all" ? model.ids.length : model[mode].size;
  byId("extent").textContent = `${figure(shown.size)} of ${counted(count, "e-class")}`;
  byId("less").disabled = size === 0;
  byId("more").disabled = size === BUDGETS.length - 1;
  for (const choice of byId("modes").children) {
    choice.setAttribute("aria-pressed", choice.dataset.mode === mode);
  }
}

function search() {
  const query = byId("search").value;
  const nodes = query.trim() ? model.search(query, data.rules) : [];
  state.found = new Set(nodes);
  const rows = paged(h("div"), nodes, (node) => nodeRow(model, node, go), 20);
  byId("results").replaceChildren(h("p", "soft", counted(nodes.length, "e-node")), rows);
  byId("results").hidden = !query.trim();
  const camera = drawing.camera;
  redraw(LEAST_SCALE);
  drawing.move(camera);
  return nodes;
}

function find(query) {
  byId("search").value = query;
  const [first] = search();
  if (first !== undefined) go(model.eclass[first], first);
}

function onKey(event) {
  const input = byId("search");
  const rows = [...byId("results").querySelectorAll(".row")];
  const at = rows.indexOf(document.activeElement);
  const isSearching = event.target === input || at >= 0;
  if (event.key === "/" && event.target !== input) {
    input.focus();
    input.select();
  } else if (event.key === "Escape") {
    input.value = "";
    search();
  } else if (event.key === "Enter" && event.target === input) {
    // Each Enter goes on to the next e-node that was found.
    const nodes = [...state.found];
    const next = nodes[(nodes.indexOf(state.marked) + 1) % nodes.length];
    if (next !== undefined) go(model.eclass[next], next);
  } else if (isSearching && (event.key === "ArrowDown" || event.key === "ArrowUp")) {
    byId("results").hidden = !input.value.trim();
    (event.key === "ArrowDown" ? rows[at + 1] : (rows[at - 1] ?? input))?.focus();
  } else {
    return;
  }
  event.preventDefault();
}

function start() {
  const on = (id, type, handler) => byId(id).addEventListener(type, handler);
  const resize = (step) => () => {
    state.size += step;
    redraw(0);
  };
  for (const { name, op } of data.scenes) {
    const size = counted(op.length, "e-node");
    byId("scenes").append(h("option", "", `${shorten(name, 80)} (${size})`));
  }
  byId("scenes").hidden = data.scenes.length < 2;
  if (!data.scenes[0].start) {
    byId("modes").firstElementChild.hidden = true;
    byId("modes").lastElementChild.textContent = "Chosen";
  }
  on("scenes", "change", (event) => navigate({ scene: event.target.selectedIndex }));
  on("modes", "click", ({ target }) => navigate({ mode: target.dataset.mode, focus: state.focus }));
  on("less", "click", resize(-1));
  on("more", "click", resize(1));
  on("fit", "click", () => drawing.frame(state.focus, 0));
  on("search", "input", search);
  on("search", "focus", search);
  addEventListener("pointerdown", ({ target }) => {
    if (!target.closest(".search")) byId("results").hidden = true;
  });
  addEventListener("keydown", onKey);
  addEventListener("hashchange", arrive);
  addEventListener("resize", () => drawing.frame(state.focus, LEAST_SCALE));
  arrive();
}

document.title = `${data.title} · egopt`;
byId("title").textContent = data.title;
if (data.scenes.length) start();
else byId("summary").append(h("p", "soft", "The file holds no function, so it has no e-graph."));
