// A text area with line numbers, which marks the lines that have problems.

import { fill, h } from "./dom.js";

const MAX_UNDO_STEPS = 200;
/** Typing with no longer pause than this is undone in one step. */
const BURST_MILLIS = 700;

/**
 * One file's texts, each with its caret. A browser keeps a single history for the whole page, and
 * forgets a text area that leaves it.
 */
export class UndoHistory {
  position = 0;
  typedAt = 0;

  constructor(text) {
    this.states = [{ text, caret: 0 }];
  }

  get current() {
    return this.states[this.position];
  }

  record(state, isTyped) {
    const continues = isTyped && Date.now() - this.typedAt < BURST_MILLIS;
    this.states = [...this.states.slice(0, this.position + (continues ? 0 : 1)), state].slice(
      -MAX_UNDO_STEPS,
    );
    [this.position, this.typedAt] = [this.states.length - 1, isTyped ? Date.now() : 0];
  }

  move(steps) {
    this.position = Math.max(0, Math.min(this.states.length - 1, this.position + steps));
    this.typedAt = 0;
  }
}

/** Edits the current text of `history`. `onedit` gets it whole, with its line ends and byte order mark. */
export function editor({ name, history, isReadOnly, onedit }) {
  const first = history.current.text;
  const mark = first.startsWith("\uFEFF") ? "\uFEFF" : "";
  // A text area knows only LF.
  let lineEnd = history.states.findLast(({ text }) => text.includes("\n"))?.text.includes("\r\n")
    ? "\r\n"
    : "\n";
  const area = h("textarea", {
    "aria-label": `Content of ${name}`,
    readonly: isReadOnly,
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
  });
  const numbers = h("pre.numbers", { "aria-hidden": "true" });
  const [found, marks] = [0, 1].map(() => h("div.marks", { "aria-hidden": "true" }));
  const list = h("div.problems", { role: "alert" });

  const number = () => {
    const count = area.value.split("\n").length;
    if (area.rows === count && numbers.firstChild) return;
    numbers.textContent = Array.from({ length: count }, (_, index) => index + 1).join("\n");
    area.rows = count;
  };
  const load = () => {
    const { text, caret } = history.current;
    area.value = text.replace(/^\uFEFF/, "");
    area.setSelectionRange(caret, caret);
    number();
  };
  load();
  const untouched = area.value;

  area.oninput = ({ inputType }) => {
    const text = area.value === untouched ? first : mark + area.value.replaceAll("\n", lineEnd);
    history.record(
      { text, caret: area.selectionEnd },
      /^(insertText|deleteContent)/.test(inputType),
    );
    number();
    fill(found);
    onedit(text);
  };
  area.onpaste = ({ clipboardData }) => {
    const rest = area.value.slice(0, area.selectionStart) + area.value.slice(area.selectionEnd);
    if (!rest.trim() && clipboardData.getData("text").includes("\r\n")) lineEnd = "\r\n";
  };
  const travel = (event, steps) => {
    if (!steps || isReadOnly) return;
    event.preventDefault();
    history.move(steps);
    load();
    onedit(history.current.text);
  };
  area.onbeforeinput = (event) =>
    travel(event, { historyUndo: -1, historyRedo: 1 }[event.inputType]);
  area.onkeydown = (event) => {
    const isCommand = (event.ctrlKey || event.metaKey) && !event.altKey;
    if (isCommand) travel(event, { z: event.shiftKey ? 1 : -1, y: 1 }[event.key.toLowerCase()]);
  };

  const stripe = (line, tone) => {
    const element = h(`div.${tone}`, { "data-line": line });
    element.style.setProperty("--line-index", Math.min(line, area.rows) - 1);
    return element;
  };
  const goTo = (line) => {
    const start = area.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    area.setSelectionRange(start, start);
    area.focus({ preventScroll: true });
    fill(found, stripe(line, "accent"));
    found.firstChild.scrollIntoView({ block: "center" });
  };
  const showProblems = (problems) => {
    const entry = ({ line, message, tone }) =>
      h(
        `button.${tone}`,
        { type: "button", onclick: () => goTo(line ?? 1) },
        line && h("b", `Line ${line}: `),
        message,
      );
    fill(
      marks,
      problems.map(({ line, tone }) => line && stripe(line, tone)),
    );
    fill(list, problems.map(entry));
    area.ariaInvalid = problems.some(({ tone }) => tone === "bad");
  };
  const lines = h("div.lines", found, marks, numbers, area);
  return { element: h("div", h("div.editor", lines), list), area, showProblems, goTo };
}
