// Unified diffs, laid out with line numbers.

import { badge, card, h, notice } from "./dom.js";

const TONES = { added: "good", removed: "bad", changed: "accent" };
const MAX_LINES = 5000;

/** `notes` gives what stands beside a file's name. */
export function diffs(files, whenNone = "No differences.", notes = kindOfChange) {
  if (files.length === 0) return h("p.muted", whenNone);
  const file = (it) => card([h("h3", it.name), notes(it)], it.diff && lines(it.diff));
  return h("div.stack", files.map(file));
}

const kindOfChange = ({ change }) => badge(change, TONES[change]);

export const describeProblem = ({ file, line, message }) =>
  [file, line && `line ${line}`, message].filter(Boolean).join(": ");

/** What a preview would change, and what is doubtful in it. */
export const previewed = ({ changes, warnings = [] }, whenNone) => [
  h("div.changes", diffs(changes, whenNone)),
  warnings.map((warning) => notice("warning", describeProblem(warning))),
];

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
