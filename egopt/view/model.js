// One e-graph with its choice. E-nodes and e-classes are indices into flat lists.

const RANKS = { made: 0, kept: 0, dropped: 1, other: 2 };
// How far the operands of an e-node seem, so that a neighbourhood follows the output furthest.
const STEPS = { made: 2, kept: 2, dropped: 3, other: 9 };

class Model {
  constructor(scene) {
    Object.assign(this, scene);
    this.subsumed = new Set(scene.subsumed);
    this.isRoot = new Set(this.roots);
    this.members = this.ids.map(() => []);
    this.users = this.ids.map(() => []);
    this.eclass.forEach((eclass, node) => {
      this.members[eclass].push(node);
      for (const child of new Set(this.childrenOf(node))) this.users[child].push(node);
    });
    this.after = this.reach(this.roots, (eclass) => this.pick[eclass]);
    this.before = this.start ? this.reach(this.roots, (eclass) => this.start[eclass]) : new Set();
    this.total = this.costOf(this.after, (eclass) => this.pick[eclass]);
    const ranks = this.op.map((_, node) => RANKS[this.role(node)]);
    this.order = (a, b) => ranks[a] - ranks[b] || this.cost[a] - this.cost[b] || a - b;
    for (const nodes of this.members) nodes.sort(this.order);
  }

  childrenOf(node) {
    return this.children.slice(this.childStart[node], this.childStart[node + 1]);
  }

  label(node) {
    return this.texts[this.op[node]];
  }

  typeOf(eclass) {
    const type = this.texts[this.type[eclass]];
    return type === "Value" ? "" : type;
  }

  isChosen(node) {
    return this.pick[this.eclass[node]] === node;
  }

  // Whether the output has an e-node, and whether the input had it.
  role(node) {
    const isInput = this.maker !== null && this.maker[node] < 0;
    if (this.isChosen(node)) return isInput ? "kept" : "made";
    return isInput ? "dropped" : "other";
  }

  // The e-classes that `starts` need, nearest first, if each takes the e-node that `choose` gives.
  reach(starts, choose) {
    const seen = new Set(starts);
    for (const eclass of seen) {
      const node = choose(eclass);
      if (node < 0) continue;
      for (let at = this.childStart[node]; at < this.childStart[node + 1]; at++) {
        seen.add(this.children[at]);
      }
    }
    return seen;
  }

  costOf(eclasses, choose) {
    let sum = 0;
    for (const eclass of eclasses) sum += this.cost[choose(eclass)];
    return sum;
  }

  // An e-node for each e-class that can be computed without `home`, and -1 for the others.
  // What the output has already is free and stays. The rest is picked by its cost as a tree.
  picksWithout(home) {
    if (this.cached?.home === home) return this.cached.picks;
    const picks = this.ids.map(() => -1);
    const sums = [...this.cost];
    const lacking = this.op.map(() => 0);
    for (const nodes of this.users) for (const node of nodes) lacking[node]++;
    const heap = new Heap();
    const offer = (node) => {
      const eclass = this.eclass[node];
      if (eclass === home || picks[eclass] >= 0 || this.subsumed.has(node)) return;
      if (!this.after.has(eclass)) heap.push(sums[node], node);
      else if (this.pick[eclass] === node) heap.push(-Infinity, node);
    };
    lacking.forEach((count, node) => count || offer(node));
    while (heap.size) {
      const node = heap.pop();
      const eclass = this.eclass[node];
      if (picks[eclass] >= 0) continue;
      picks[eclass] = node;
      for (const user of this.users[eclass]) {
        if (!this.after.has(eclass)) sums[user] += sums[node];
        if (--lacking[user] === 0) offer(user);
      }
    }
    this.cached = { home, picks };
    return picks;
  }

  // What the output would cost with `node` in its e-class and its other choices left alone.
  // For an e-class that the output does not use, what it would cost to have it as well.
  costWith(node) {
    if (this.subsumed.has(node)) return { barred: "barred from the output" };
    const home = this.eclass[node];
    const picks = this.picksWithout(home);
    if (this.childrenOf(node).some((child) => picks[child] < 0)) return { barred: "forms a cycle" };
    const choose = (eclass) => {
      if (eclass === home) return node;
      return this.after.has(eclass) ? this.pick[eclass] : picks[eclass];
    };
    const total = this.costOf(this.reach([...this.roots, home], choose), choose);
    const change = total - this.total;
    return { change: Math.abs(change) <= 1e-12 * Math.abs(total) ? 0 : change };
  }

  // The e-nodes of a class that a mode draws.
  visible(eclass, mode) {
    if (mode === "all") return this.members[eclass];
    const node = (mode === "before" ? this.start : this.pick)[eclass];
    return node < 0 ? [] : [node];
  }

  holds(eclass, mode) {
    return mode === "all" || this[mode].has(eclass);
  }

  // The nearest e-class that a mode draws, looking among users first.
  nearest(eclass, mode) {
    const seen = new Set([eclass]);
    for (const next of seen) {
      if (this.holds(next, mode)) return next;
      for (const node of this.users[next]) seen.add(this.eclass[node]);
    }
    return this.roots[0];
  }

  // At most `budget` e-classes around `focus`, each with the e-nodes to draw. What the output
  // or the input uses counts as nearer than other alternatives do.
  neighbourhood(focus, mode, budget, marked) {
    const shown = new Map();
    const queues = [[focus]];
    const offer = (eclass, distance) => (queues[distance] ??= []).push(eclass);
    const stepOf = (node) => (mode === "all" ? STEPS[this.role(node)] : 2);
    const perClass = Math.max(2, Math.round(budget / 11));
    // Where room is short, only the focus shows what neither the input nor the output has.
    const isCrowded = mode === "all" && budget < Math.min(this.ids.length, 40);
    const drawnOf = (eclass) => {
      const all = this.visible(eclass, mode);
      if (eclass === focus) return all.slice(0, perClass + 2);
      const matters = (node, at) => !isCrowded || at === 0 || this.role(node) !== "other";
      return all.slice(0, perClass).filter(matters);
    };
    for (let distance = 0; distance < queues.length; distance++) {
      for (const eclass of queues[distance] ?? []) {
        if (shown.size >= budget) return shown;
        if (shown.has(eclass)) continue;
        const all = this.visible(eclass, mode);
        const nodes = drawnOf(eclass);
        if (all.includes(marked) && !nodes.includes(marked)) nodes.push(marked);
        shown.set(eclass, nodes);
        for (const node of nodes) {
          const step = Math.min(stepOf(node), eclass === focus ? 7 : Infinity);
          for (const child of this.childrenOf(node)) offer(child, distance + step);
        }
        // A shared leaf has users everywhere, which say little about the focus.
        const isLeaf = nodes.every((node) => this.childStart[node] === this.childStart[node + 1]);
        let rank = 0;
        for (const node of this.users[eclass].sort(this.order)) {
          const user = this.eclass[node];
          if (!this.holds(user, mode) || shown.has(user)) continue;
          if (!drawnOf(user).includes(node)) continue;
          offer(user, distance + stepOf(node) + (eclass === focus ? 0 : isLeaf ? 16 : 7) + rank);
          if (++rank > budget / 4) break;
        }
      }
    }
    return shown;
  }

  // Where a reader should begin: the new e-node nearest a root, or else a root.
  opening() {
    for (const eclass of this.after) {
      const node = this.pick[eclass];
      if (this.maker && this.maker[node] >= 0 && this.childrenOf(node).length) return eclass;
    }
    return this.roots[0] ?? (this.ids.length ? 0 : -1);
  }

  // E-nodes whose op, rule, type or variable holds every word; "#7" finds that e-class and
  // "rule:name" the e-nodes that this rule made. The chosen ones come first.
  search(query, rules) {
    const text = query.trim();
    let test;
    if (text.startsWith("#") && this.ids.includes(text.slice(1))) {
      return this.members[this.ids.indexOf(text.slice(1))];
    } else if (text.startsWith("rule:")) {
      test = (node) => rules[this.maker?.[node]]?.name === text.slice(5);
    } else {
      const tests = text.toLowerCase().split(/\s+/).map((word) => {
        const inText = this.texts.map((label) => label.toLowerCase().includes(word));
        const inRule = rules.map((rule) => rule.name.toLowerCase().includes(word));
        return (node) => {
          const eclass = this.eclass[node];
          return inText[this.op[node]] || inText[this.type[eclass]] ||
            inText[this.variable[eclass]] || inRule[this.maker?.[node]];
        };
      });
      test = (node) => tests.every((holds) => holds(node));
    }
    const groups = [[], [], [], [], [], []];
    const named = this.texts.map((label) => label.toLowerCase().startsWith(text.toLowerCase()));
    for (let node = 0; node < this.op.length; node++) {
      if (test(node)) groups[RANKS[this.role(node)] + (named[this.op[node]] ? 0 : 3)].push(node);
    }
    return groups.flat();
  }
}

// A binary heap that gives the value with the least key.
class Heap {
  items = [];

  get size() {
    return this.items.length;
  }

  push(key, value) {
    const { items } = this;
    let at = items.length;
    for (; at > 0 && items[(at - 1) >> 1].key > key; at = (at - 1) >> 1) {
      items[at] = items[(at - 1) >> 1];
    }
    items[at] = { key, value };
  }

  pop() {
    const { items } = this;
    const { value } = items[0];
    const last = items.pop();
    let at = 0;
    for (let child = 1; child < items.length; child = 2 * at + 1) {
      if (items[child + 1]?.key < items[child].key) child++;
      if (items[child].key >= last.key) break;
      items[at] = items[child];
      at = child;
    }
    if (items.length) items[at] = last;
    return value;
  }
}
