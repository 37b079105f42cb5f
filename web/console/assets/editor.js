// A text area with line numbers, which marks the lines that have problems.

import { fill, h } from "./dom.js";

/** `onedit` gets the whole text, with the line ends and byte order mark that `text` had. */
export function editor({ name, text, isReadOnly, onedit }) {
  const mark = text.startsWith("\uFEFF") ? "\uFEFF" : "";
  const lineEnd = text.includes("\r\n") ? "\r\n" : "\n";
  const area = h("textarea", {
    "aria-label": `Content of ${name}`,
    readonly: isReadOnly,
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
  });
  area.value = text.slice(mark.length);
  const untouched = area.value;
  const numbers = h("pre.numbers", { "aria-hidden": "true" });
  const marks = h("div.marks", { "aria-hidden": "true" });
  const list = h("div.problems", { role: "alert" });

  const number = () => {
    const count = area.value.split("\n").length;
    if (area.rows === count && numbers.firstChild) return;
    numbers.textContent = Array.from({ length: count }, (_, index) => index + 1).join("\n");
    area.rows = count;
  };
  area.oninput = () => {
    number();
    onedit(area.value === untouched ? text : mark + area.value.replaceAll("\n", lineEnd));
  };
  number();

  const goTo = (line) => {
    const start = area.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    area.focus();
    area.setSelectionRange(start, start);
    marks.querySelector(`[data-line="${line}"]`)?.scrollIntoView({ block: "nearest" });
  };
  const showProblems = (problems) => {
    const stripe = ({ line }) => {
      const element = h("div", { "data-line": line });
      element.style.setProperty("--line-index", Math.min(line, area.rows) - 1);
      return element;
    };
    const entry = ({ line, message }) =>
      h(
        "button",
        { type: "button", onclick: () => goTo(line ?? 1) },
        line && h("b", `Line ${line}: `),
        message,
      );
    fill(marks, problems.filter(({ line }) => line).map(stripe));
    fill(list, problems.map(entry));
    area.setAttribute("aria-invalid", problems.length > 0);
  };
  const lines = h("div.lines", marks, numbers, area);
  return { element: h("div", h("div.editor", lines), list), showProblems, goTo };
}
