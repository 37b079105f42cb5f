// Editing an environment's files.

import { isOutage } from "./api.js";
import { conflictCard, isBehind } from "./conflict.js";
import { ask, reporting, toast } from "./dialog.js";
import { describeProblem } from "./diff.js";
import {
  badge,
  button,
  card,
  empty,
  field,
  fill,
  h,
  muted,
  notice,
  plural,
  remember,
} from "./dom.js";
import { drafts } from "./draft.js";
import { editor, UndoHistory } from "./editor.js";
import { whenChanged } from "./live.js";
import { announce, review } from "./release.js";
import { uploadInput } from "./upload.js";

const TYPING_MILLIS = 400;

export const filesTab = (page) => new FilesTab(page);

class FilesTab {
  conflict = h("div");
  nothing = h("div");
  list = h("nav.files", { "aria-label": "Files" });
  toolbar = h("header.row");
  pane = h("div");
  footer = h("footer.row");
  workspace = h(
    "section.card",
    h("div.workspace", this.list, h("div", this.toolbar, this.pane)),
    this.footer,
  );
  upload = uploadInput((files) => files.forEach(([name, content]) => this.replace(name, content)));
  element = h("div.stack", this.conflict, this.nothing, this.workspace, this.upload);
  /** What is wrong or doubtful in the draft, each with its `tone`. */
  problems = [];

  constructor(page) {
    this.page = page;
    this.draft = drafts.of(page.app, page.env);
    this.draft.selected = page.query.file ?? this.draft.selected;
    this.line = Number(page.query.line);
  }

  async refresh() {
    const { draft, page } = this;
    await this.recogniseOwnRelease([page.environment.latest, draft.sent?.id, draft.isSending]);
    this.draw();
    await this.showConflict(
      isBehind(draft, page.environment) && [draft.base, page.environment.latest],
    );
    await this.check([draft.changes(page.environment), page.environment.latest, page.beneath]);
    return () => {
      if (this.line > 0) this.editor?.goTo(this.line);
      this.line = 0;
      if (this.wasRefused && this.conflict.firstChild) {
        this.conflict.querySelector("button").focus();
        this.wasRefused = false;
      }
    };
  }

  /** The answer to Publish may have been lost, though the release was made. */
  recogniseOwnRelease = whenChanged(async () => {
    const { draft, page } = this;
    if (!draft.sent || draft.isSending) return;
    const { id, dialog } = draft.sent;
    const release = (await page.get(["releases"])).releases.find((it) => it.request_id === id);
    if (!release) return;
    dialog.close();
    draft.settle(release);
    announce(page, { release, is_new: true });
  });

  showConflict = whenChanged(async (isShown) => {
    const onaccept = () => {
      this.footer.querySelector(".primary").focus();
      this.showConflict(false);
    };
    fill(this.conflict, isShown && (await conflictCard(this.page, this.draft, onaccept)));
  });

  check = whenChanged(() => this.preview());

  /** Shows what is wrong with the draft, and gives its preview. */
  async preview() {
    const files = this.draft.changes(this.page.environment);
    const refused = (error) =>
      isOutage(error) ? Promise.reject(error) : { problems: [{ message: error.message }] };
    const preview = this.draft.isDirty
      ? await this.page.post(["preview"], { files }).catch(refused)
      : {};
    const toned = (problems, tone) => (problems ?? []).map((problem) => ({ ...problem, tone }));
    this.problems = [...toned(preview.problems, "bad"), ...toned(preview.warnings, "warning")];
    this.draw();
    return preview;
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

  draw() {
    const files = this.files();
    const file =
      files.find(({ name }) => name === this.draft.selected) ??
      files.find((it) => it.isOwn) ??
      files[0];
    const adders = (style) =>
      this.page.environment.may_publish &&
      h(
        "div.row.adders",
        button("Add file", () => this.askForFile(), style),
        button("Upload", () => this.upload.click(), style),
      );
    const advice =
      "Properties, YAML, TOML and JSON files are checked as you type. Any other file is plain text.";
    fill(this.nothing, !file && card(null, empty("No files yet", advice, adders("plain"))));
    this.workspace.hidden = !file;
    if (!file) return;
    this.draft.selected = file.name;
    fill(
      this.list,
      files.map((it) => this.entry(it)),
      adders("small"),
    );
    fill(this.toolbar, this.tools(file));
    this.drawContent(file);
    const isInEditor = (problem) => this.editor && problem.file === file.name;
    this.editor?.showProblems(this.problems.filter(isInEditor));
    this.drawFooter(this.problems.filter((problem) => !isInEditor(problem)));
  }

  entry({ name, state }) {
    const hasError = this.problems.some(({ file, tone }) => file === name && tone === "bad");
    const mark = state === "inherited" ? badge("default") : state && badge(state, "accent");
    const attributes = { "data-key": name, "aria-current": name === this.draft.selected && "true" };
    return button(
      [h("span", name), hasError ? badge("error", "bad") : mark],
      () => this.select(name),
      "item",
      attributes,
    );
  }

  tools({ name, content, state, isOverlay, isOwn, has_secrets }) {
    const revert = () => {
      this.draft.files.delete(name);
      this.changed();
    };
    const actions = [
      state === "inherited" && button("Override here", () => this.replace(name, content), "small"),
      state === "removed" && button("Keep file", revert, "small"),
      state === "edited" && button("Revert", revert, "small"),
      state !== "inherited" &&
        state !== "removed" &&
        button("Remove file", isOwn ? () => this.replace(name, null) : revert, "small.danger"),
    ];
    return [
      h("h2", name),
      state === "inherited" && muted("from default"),
      isOverlay && muted("overrides default"),
      has_secrets && badge("secrets masked"),
      content?.includes?.("\r\n") && badge("CRLF"),
      this.page.environment.may_publish && h("span.row.push", actions),
    ];
  }

  drawContent({ name, content, state }) {
    if (typeof content !== "string") {
      this.editor = null;
      const note =
        state === "removed"
          ? empty(
              "This file will be removed",
              "It stays until you publish, and is kept in the history.",
            )
          : empty("This file is not UTF-8 text", "Upload a file of this name to replace it.");
      return fill(this.pane, note);
    }
    const { histories } = this.draft;
    const isReadOnly = state === "inherited" || !this.page.environment.may_publish;
    const isSameText = histories.get(name)?.current.text === content;
    // Another editor would lose the caret, the selection and the scrolling.
    if (isSameText && this.editor?.name === name && this.editor.area.readOnly === isReadOnly)
      return;
    if (!isSameText) histories.set(name, new UndoHistory(content));
    const onedit = (text) => {
      this.draft.put(name, text, this.page.environment);
      this.changed();
    };
    const old = this.editor?.area === document.activeElement && this.editor.area;
    this.editor = { name, ...editor({ name, history: histories.get(name), isReadOnly, onedit }) };
    this.pane.replaceChildren(this.editor.element);
    if (!old) return;
    this.editor.area.setSelectionRange(old.selectionStart, old.selectionEnd);
    this.editor.area.focus({ preventScroll: true });
  }

  drawFooter(problems) {
    const { isDirty, isSending, files } = this.draft;
    const { may_publish, canary } = this.page.environment;
    let hint = ["Write ", h("code", "SECRET<<value>>"), " to store a value encrypted."];
    if (isDirty) hint = `${plural(files.size, "file")} changed, not yet published`;
    if (canary)
      hint =
        "These are the files outside the canary. Promote or abort it before you publish again.";
    if (isSending) hint = "Publishing…";
    const disabled = !isDirty || isSending || Boolean(canary);
    this.footer.hidden = !may_publish;
    fill(
      this.footer,
      problems.map((problem) => notice(problem.tone, describeProblem(problem))),
      muted(hint),
      h(
        "span.row.push",
        isDirty && button("Discard", () => this.askToDiscard()),
        button(
          "Review changes",
          reporting(() => this.review()),
          "primary",
          { disabled },
        ),
      ),
    );
  }

  select(name) {
    this.draft.selected = name;
    remember(this.page.href("files", { file: name }));
    this.draw();
  }

  replace(name, content) {
    this.draft.put(name, content, this.page.environment);
    this.select(name);
    this.changed();
    this.editor?.area.focus({ preventScroll: true });
  }

  changed() {
    this.draw();
    clearTimeout(this.typing);
    this.typing = setTimeout(this.page.wake, TYPING_MILLIS);
  }

  async review() {
    const { draft, page } = this;
    const asked = JSON.stringify([...draft.files]);
    const preview = await this.preview();
    if (page.signal.aborted || document.querySelector("dialog")) return;
    // What is published must be what was shown.
    if (asked !== JSON.stringify([...draft.files])) return draft.isDirty && this.review();
    if (preview.problems.length) return this.goToProblem(preview.problems[0]);
    const onconflict = () => {
      toast("Someone else released first. Nothing was published.", "warning");
      this.wasRefused = true;
      page.wake();
    };
    if (preview.base !== draft.base) return onconflict();
    if (preview.changes.length === 0) return toast("These files are published already.", "accent");
    review(page, draft, preview, { onchange: () => this.changed(), onconflict });
  }

  goToProblem(problem) {
    if (this.files().some(({ name }) => name === problem.file)) {
      this.select(problem.file);
      this.editor?.goTo(problem.line ?? 1);
    }
    toast(`Fix the errors before you publish.\n${describeProblem(problem)}`, "bad");
  }

  askForFile() {
    const input = h("input", { required: true, placeholder: "limits.toml" });
    const submit = async () => {
      const name = input.value.trim();
      if (this.files().some((file) => file.name === name))
        throw new Error(`There is a file ${name} already.`);
      await this.page.post(["preview"], { files: { [name]: "" } });
      element.close();
      this.replace(name, name.endsWith(".json") ? "{}\n" : "");
    };
    const advice = h(
      "p.muted",
      "Its ending decides its format. ",
      h("code", "NAME.schema.json"),
      " is the JSON Schema of ",
      h("code", "NAME"),
      ".",
    );
    const { element } = ask({
      title: "Add file",
      body: [field("File name", input), advice],
      action: "Add",
      submit,
    });
  }

  askToDiscard() {
    const submit = () => {
      this.draft.discard();
      this.problems = [];
      this.changed();
    };
    const body = h("p", `Your changes to ${[...this.draft.files.keys()].join(", ")} will be lost.`);
    ask({ title: "Discard your changes?", body, action: "Discard changes", submit });
  }
}
