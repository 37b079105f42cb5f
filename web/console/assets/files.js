// Editing an environment's files.

import { diffs } from "./diff.js";
import {
  ask,
  badge,
  button,
  card,
  empty,
  field,
  fill,
  h,
  muted,
  notice,
  pause,
  plural,
  toast,
} from "./dom.js";
import { drafts } from "./draft.js";
import { editor } from "./editor.js";
import { review } from "./release.js";

const TYPING_MILLIS = 400;

export const filesTab = (page) => new FilesTab(page);

class FilesTab {
  conflict = h("div", { hidden: true });
  list = h("nav.files", { "aria-label": "Files" });
  pane = h("div");
  footer = h("footer.row");
  element = h("div.stack");
  problems = [];
  typing = new AbortController();

  constructor(page) {
    this.page = page;
    this.draft = drafts.of(page.app, page.env);
    this.selected = page.query.file;
    this.lay();
  }

  onshown() {
    if (this.page.query.line) this.editor?.goTo(Number(this.page.query.line));
    this.showConflict();
    this.checkSoon();
  }

  async onrelease() {
    // Redrawing text that is being typed would lose the caret and the undo history.
    if (this.draft.files.has(this.selected)) this.layAroundEditor();
    else this.lay();
    await this.showConflict();
  }

  /** Every file to list: the environment's own, those of the draft, and those only in `default`. */
  files() {
    const { files, default_files } = this.page.environment;
    const all = new Map(default_files.map((file) => [file.name, { ...file, state: "inherited" }]));
    for (const file of files)
      all.set(file.name, { ...file, isOverlay: all.has(file.name), isOwn: true });
    for (const [name, content] of this.draft.files) {
      const old = all.get(name);
      const state = content === null ? "removed" : old?.isOwn ? "edited" : "new";
      all.set(name, { ...old, name, content, state, isOverlay: old?.isOverlay ?? Boolean(old) });
    }
    return [...all.values()].sort((a, b) => a.name.localeCompare(b.name));
  }

  lay() {
    const files = this.files();
    const file =
      files.find(({ name }) => name === this.selected) ?? files.find((it) => it.isOwn) ?? files[0];
    this.selected = file?.name;
    this.editor = null;
    if (!file) {
      const add =
        this.page.environment.may_publish && button("Add file", () => this.askForFile(), "primary");
      const advice =
        "Properties, YAML, TOML and JSON files are checked as you type. Any other file is plain text.";
      return this.element.replaceChildren(card(null, empty("No files yet", advice, add)));
    }
    this.pane.replaceChildren(this.toolbar(file), this.content(file));
    if (!this.element.contains(this.pane)) {
      const workspace = h("div.workspace", this.list, this.pane);
      this.element.replaceChildren(this.conflict, h("section.card", workspace, this.footer));
    }
    this.layAroundEditor();
  }

  toolbar({ name, state, isOverlay, has_secrets }) {
    const change = (content) => () => {
      this.put(name, content);
      this.lay();
      this.pane.querySelector("textarea, button")?.focus();
    };
    const published =
      this.page.environment.files.find((file) => file.name === name)?.content ?? null;
    const action =
      state === "inherited"
        ? button("Override here", change(name.endsWith(".json") ? "{}\n" : ""), "small.push")
        : state === "removed"
          ? button("Keep file", change(published), "small.push")
          : button("Remove file", change(null), "small.danger.push");
    return h(
      "header.row",
      h("h2", name),
      state === "inherited" && muted("from default"),
      isOverlay && muted("overrides default"),
      has_secrets && badge("secrets masked"),
      this.page.environment.may_publish && action,
    );
  }

  content({ name, content, state }) {
    if (state === "removed")
      return empty(
        "This file will be removed",
        "It stays until you publish, and is kept in the history.",
      );
    if (typeof content !== "string")
      return empty(
        "This file is not UTF-8 text",
        "Read and replace it with zabra config get and zabra config publish.",
      );
    const isReadOnly = state === "inherited" || !this.page.environment.may_publish;
    this.editor = editor({
      name,
      text: content,
      isReadOnly,
      onedit: (text) => this.put(name, text),
    });
    return this.editor.element;
  }

  layAroundEditor() {
    const { draft, problems } = this;
    const { may_publish, canary } = this.page.environment;
    const files = this.files();
    const entry = ({ name, state }) => {
      const hasProblem = problems.some((problem) => problem.file === name);
      const mark = hasProblem
        ? badge("error", "bad")
        : state === "inherited"
          ? badge("default")
          : state && badge(state, "accent");
      const onclick = () => {
        this.selected = name;
        this.lay();
      };
      return button([h("span", name), mark], onclick, "item", {
        "aria-current": name === this.selected && "true",
      });
    };
    fill(
      this.list,
      files.map(entry),
      may_publish && button("Add file", () => this.askForFile(), "small"),
    );
    this.editor?.showProblems(problems.filter(({ file }) => file === this.selected));

    const elsewhere = problems.filter(({ file }) => !files.some(({ name }) => name === file));
    const hint = canary
      ? `These are the files outside the canary. Promote or abort it before you publish again.`
      : draft.isDirty
        ? `${plural(draft.files.size, "file")} changed, not yet published`
        : ["Write ", h("code", "SECRET<<value>>"), " to store a value encrypted."];
    this.footer.hidden = !may_publish;
    fill(
      this.footer,
      elsewhere.map(({ file, message }) => notice("bad", file && `${file}: `, message)),
      muted(hint),
      h(
        "span.row.push",
        draft.isDirty && button("Discard", () => this.askToDiscard()),
        button("Review changes", () => this.review(), "primary", {
          disabled: !draft.isDirty || Boolean(canary),
        }),
      ),
    );
  }

  put(name, content) {
    this.draft.put(name, content, this.page.environment);
    this.layAroundEditor();
    this.checkSoon();
  }

  async checkSoon() {
    this.typing.abort();
    this.typing = new AbortController();
    const current = AbortSignal.any([this.page.signal, this.typing.signal]);
    await pause(TYPING_MILLIS, current);
    if (!current.aborted) await this.check(current);
  }

  /** Shows what is wrong with the draft, and gives its preview if nothing is. */
  async check(current) {
    const files = this.draft.changes(this.page.environment);
    const failed = ({ message }) => ({ problems: [{ message }] });
    const preview = this.draft.isDirty
      ? await this.page.post(["preview"], { files }).catch(failed)
      : { problems: [] };
    if (current.aborted) return null;
    this.problems = preview.problems;
    if (this.selected) this.layAroundEditor();
    return preview.problems.length ? null : preview;
  }

  async review() {
    this.typing.abort();
    this.typing = new AbortController();
    const preview = await this.check(AbortSignal.any([this.page.signal, this.typing.signal]));
    const onconflict = async () => {
      await this.page.reload();
      // After any dialog has closed and given the focus back.
      setTimeout(() => this.conflict.querySelector("button")?.focus());
    };
    if (!preview) return this.goToProblem();
    if (preview.base !== this.draft.base) return onconflict();
    if (preview.changes.length === 0) return toast("These files are published already.", "accent");
    if (!document.querySelector("dialog"))
      review(this.page, this.draft, preview.changes, onconflict);
  }

  goToProblem() {
    const first = this.problems.find(({ file }) => this.files().some(({ name }) => name === file));
    if (!first) return;
    if (first.file !== this.selected) {
      this.selected = first.file;
      this.lay();
    }
    this.editor?.goTo(first.line ?? 1);
    toast("Fix the errors before you publish.", "bad");
  }

  /** Shows what others released since the draft was begun, until the user has seen it. */
  async showConflict() {
    const { draft, page } = this;
    const { latest, stable, canary } = page.environment;
    this.conflict.hidden = !draft.isDirty || draft.base === latest || Boolean(canary);
    if (this.conflict.hidden) return;
    const theirs = await page.get(["diff"], { from: draft.base, to: latest }).then(
      ({ changes }) => diffs(changes, "The files are the same as before."),
      (error) => notice("bad", error.message),
    );
    const { author, comment } = stable;
    const accept = () => {
      draft.base = latest;
      this.conflict.hidden = true;
      this.footer.querySelector(".primary").focus();
    };
    this.conflict.replaceChildren(
      h(
        "section.card.conflict.stack.padded",
        { role: "alert" },
        h(
          "div",
          h("h2", `${author} published release ${latest} while you were editing`),
          comment && h("p.text", comment),
          h(
            "p.muted",
            "Your text is kept below. It will replace the files that you changed, so copy in what you need from these changes.",
          ),
        ),
        h("div.changes", theirs),
        h("div", button("Continue with my text", accept)),
      ),
    );
  }

  askForFile() {
    const input = h("input", { required: true, placeholder: "limits.toml" });
    const submit = async () => {
      const name = input.value.trim();
      if (this.files().some((file) => file.name === name))
        throw new Error(`There is a file ${name} already.`);
      await this.page.post(["preview"], { files: { [name]: "" } });
      this.selected = name;
      this.put(name, name.endsWith(".json") ? "{}\n" : "");
      this.lay();
      setTimeout(() => this.editor.goTo(1));
    };
    const advice = h(
      "p.muted",
      "Its ending decides its format. ",
      h("code", "NAME.schema.json"),
      " is the JSON Schema of ",
      h("code", "NAME"),
      ".",
    );
    ask({ title: "Add file", body: [field("File name", input), advice], action: "Add", submit });
  }

  askToDiscard() {
    const submit = () => {
      this.draft.discard();
      this.problems = [];
      this.conflict.hidden = true;
      this.lay();
    };
    const body = h("p", `Your changes to ${[...this.draft.files.keys()].join(", ")} will be lost.`);
    ask({ title: "Discard your changes?", body, action: "Discard changes", submit });
  }
}
