// Unpublished changes. They may hold secrets, so they live in memory only.

class Draft {
  /** Each changed file's text, or null if it is to be removed. */
  files = new Map();
  /** The release that the changes were made to, which is never a canary. */
  base = 0;
  comment = "";

  get isDirty() {
    return this.files.size > 0;
  }

  /** Records a file's new content, given what `environment` has. */
  put(name, content, environment) {
    if (!this.isDirty) this.base = environment.stable?.number ?? 0;
    const published = environment.files.find((file) => file.name === name)?.content ?? null;
    if (content === published) this.files.delete(name);
    else this.files.set(name, content);
  }

  /** The changes as the API takes them. A file that someone else removed needs no removing. */
  changes(environment) {
    const exists = (name) => environment.files.some((file) => file.name === name);
    return Object.fromEntries(
      [...this.files].filter(([name, text]) => text !== null || exists(name)),
    );
  }

  discard() {
    this.files.clear();
    this.comment = "";
  }
}

const all = new Map();

export const drafts = {
  of(app, env) {
    const key = `${app}/${env}`;
    if (!all.has(key)) all.set(key, new Draft());
    return all.get(key);
  },
  isAnyDirty: () => [...all.values()].some((draft) => draft.isDirty),
  clear: () => all.clear(),
};
