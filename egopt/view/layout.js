// A layered layout. Values flow down: an e-class stands above the e-nodes that use it.

const GAP = 16;
const ROW = 88;

// `boxes` have a width. `links` join a box `from` to the point `offset` along a box `to`.
// Sets x (the middle) and y of each box. Each link gets the points that it passes, or `isBack`.
function layOut(boxes, links) {
  for (const box of boxes) Object.assign(box, { operands: [], up: [], down: [], level: 0 });
  for (const link of links) link.to.operands.push(link);
  const order = usersFirst(boxes);
  const position = new Map(order.map((box, at) => [box, at]));
  for (const link of links) link.isBack = position.get(link.from) <= position.get(link.to);
  for (const box of order) {
    for (const link of box.operands) {
      if (!link.isBack) link.from.level = Math.max(link.from.level, box.level + 1);
    }
  }
  // A box that nothing here uses moves up to its operands.
  const used = new Set(links.filter((link) => !link.isBack).map((link) => link.from));
  for (const box of order) {
    const levels = box.operands.filter((link) => !link.isBack).map((link) => link.from.level);
    if (!used.has(box) && levels.length) box.level = Math.min(...levels) - 1;
  }

  const rows = [];
  const place = (item) => (rows[item.level] ??= []).push(item) && item;
  const join = (upper, lower, offset) => {
    upper.down.push([lower, offset]);
    lower.up.push([upper, -offset]);
  };
  order.forEach(place);
  for (const link of links.filter((one) => !one.isBack)) {
    // Long links from one box share a lane.
    const lane = (link.from.lane ??= []);
    let upper = link.from;
    link.points = [];
    for (let level = link.from.level - 1; level > link.to.level; level--) {
      if (!lane[level]) {
        lane[level] = place({ level, width: 0, up: [], down: [] });
        join(upper, lane[level], 0);
      }
      link.points.push((upper = lane[level]));
    }
    join(upper, link.to, link.offset);
  }

  const filled = rows.filter(Boolean);
  filled.forEach((row, at) => row.forEach((item) => Object.assign(item, { x: 0, y: -at * ROW })));
  filled.forEach((row) => pack(row, row.map(() => 0)));
  for (let pass = 0; pass < 17; pass++) {
    const sides = pass >= 9 ? ["up", "down"] : [pass % 2 ? "up" : "down"];
    for (const row of pass % 2 ? [...filled].reverse() : filled) {
      for (const item of row) {
        const pulls = sides.flatMap((side) => item[side]).map(([other, shift]) => other.x + shift);
        item.goal = pulls.length ? pulls.reduce((sum, x) => sum + x) / pulls.length : item.x;
      }
      row.sort((a, b) => a.goal - b.goal);
      pack(row, row.map((item) => item.goal));
    }
  }
}

// An order in which a box precedes its operands, as far as cycles allow. Where they do not,
// the links of the output are the last to be turned round.
function usersFirst(boxes) {
  const waiting = new Map(boxes.map((box) => [box, 0]));
  const count = (box, sign) => {
    for (const { from, weight } of box.operands) {
      if (from !== box && waiting.has(from)) waiting.set(from, waiting.get(from) + sign * weight);
    }
  };
  boxes.forEach((box) => count(box, 1));
  const order = [];
  while (waiting.size) {
    let next = null;
    for (const [box, weight] of waiting) {
      if (next === null || weight < waiting.get(next)) next = box;
    }
    waiting.delete(next);
    count(next, -1);
    order.push(next);
  }
  return order;
}

// Puts a row as near its goals as it can be without overlap, by pooling neighbours that collide.
function pack(row, goals) {
  const offsets = [];
  const pools = [];
  row.forEach((item, at) => {
    offsets.push(at ? offsets[at - 1] + (row[at - 1].width + item.width) / 2 + GAP : 0);
    const pool = { sum: goals[at] - offsets[at], size: 1 };
    while (pools.length && pools.at(-1).sum / pools.at(-1).size > pool.sum / pool.size) {
      const last = pools.pop();
      pool.sum += last.sum;
      pool.size += last.size;
    }
    pools.push(pool);
  });
  let at = 0;
  for (const { sum, size } of pools) {
    for (const end = at + size; at < end; at++) row[at].x = sum / size + offsets[at];
  }
}
