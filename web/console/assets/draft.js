// Unpublished changes. They may hold secrets, so they live in memory only.

class Draft {
  /** Each changed file's content, as the API takes it, or null if it is to be removed. */
  files = new Map();
  /** The release that the changes were made to, which is never a canary. */
  base = 0;
  comment = "";
  /** The file that is open. */
  selected = null;
  /** What can be undone in each file. */
  histories = new Map();
  /** The last attempt to publish, until it is known to have worked: its `id`, `files` and `dialog`. */
  sent = null;
  isSending = false;

  constructor(app, env) {
    [this.app, this.env] = [app, env];
  }

  get isDirty() {
    return this.files.size > 0;
  }

  /** Records a file's new content, given what `environment` has. */
  put(name, content, environment) {
    if (!this.isDirty) this.base = environment.stable?.number ?? 0;
    const published = environment.files.find((file) => file.name === name)?.content ?? null;
    // While a release is in doubt, the published text may be about to change.
    if (content === published && !this.sent?.files.has(name)) this.files.delete(name);
    else this.files.set(name, content);
  }

  /** The changes as the API takes them. A file that someone else removed needs no removing. */
  changes(environment) {
    const exists = (name) => environment.files.some((file) => file.name === name);
    return Object.fromEntries(
      [...this.files].filter(([name, text]) => text !== null || exists(name)),
    );
  }

  /** Drops what was sent and became `release`, or a proposal. What was typed since stays. */
  settle(release) {
    if (!this.sent) return;
    for (const [name, content] of this.sent.files)
      if (this.files.get(name) === content) this.files.delete(name);
    if (release && release.kind !== "canary") this.base = release.number;
    [this.sent, this.comment] = [null, ""];
  }

  discard() {
    this.sent = null;
    this.files.clear();
    this.comment = "";
  }
}

const all = new Map();

export const drafts = {
  of(app, env) {
    const key = `${app}/${env}`;
    if (!all.has(key)) all.set(key, new Draft(app, env));
    return all.get(key);
  },
  dirty: () => [...all.values()].filter((draft) => draft.isDirty),
  clear: () => all.clear(),
};
