// Files from the user's disk.

import { h } from "./dom.js";

/** Lets the user choose files, and gives `onchosen` their names and contents, byte for byte. */
export function uploadInput(onchosen) {
  const onchange = async () => {
    const files = [...input.files].map(async (file) => [file.name, await contentOf(file)]);
    onchosen(await Promise.all(files));
    input.value = "";
  };
  const input = h("input", { type: "file", multiple: true, hidden: true, onchange });
  return input;
}

async function contentOf(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return { base64: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) };
  }
}
