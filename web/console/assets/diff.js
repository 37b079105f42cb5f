// Unified diffs, laid out with line numbers.

import { badge, card, h } from "./dom.js";

const TONES = { added: "good", removed: "bad", changed: "accent" };
const MAX_LINES = 5000;

export function diffs(files, whenNone = "No differences.") {
  if (files.length === 0) return h("p.muted", whenNone);
  const file = ({ name, change, diff }) =>
    card([h("h3", name), badge(change, TONES[change])], diff && lines(diff));
  return h("div.stack", files.map(file));
}

function lines(diff) {
  const all = diff.replace(/\n$/, "").split("\n");
  let [before, after] = [0, 0];
  const row = (style, from, to, sign, text) =>
    h(
      `tr.${style}`,
      [from, to, sign, text].map((cell) => h("td", cell)),
    );
  const rows = all.slice(0, MAX_LINES).map((line) => {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (line[0] === "+") return row("added", "", after++, "+", line.slice(1));
    if (line[0] === "-") return row("removed", before++, "", "−", line.slice(1));
    if (line[0] === " ") return row("same", before++, after++, "", line.slice(1));
    return row("hunk", "", "", "", line);
  });
  if (all.length > MAX_LINES) {
    const rest = `${all.length - MAX_LINES} more lines are not shown.`;
    rows.push(row("hunk", "", "", "", rest));
  }
  return h("table.diff", h("tbody", rows));
}
