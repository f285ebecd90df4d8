import type { Source } from "../protocol";

/** An entry of a debugpy configuration's `pathMappings`. */
export interface PathMapping {
  localRoot: string;
  remoteRoot: string;
}

export function readMappings(value: unknown): PathMapping[] {
  if (!Array.isArray(value)) return [];
  return (value as (Partial<PathMapping> | null)[]).filter(
    (entry): entry is PathMapping =>
      typeof entry?.localRoot === "string" && typeof entry.remoteRoot === "string",
  );
}

/** debugpy takes a root of `.` for the program's working directory. */
export function isRelative(mapping: PathMapping): boolean {
  return /^\.(?:$|[\\/])/.test(mapping.remoteRoot);
}

/** The editor's path for one on the program's machine. As in debugpy, the first match wins. */
export function toLocalPath(file: string, mappings: PathMapping[], directory: string): string {
  const parts = split(file);
  const onWindows = /^[a-z]:|^\\\\/i.test(file);
  const same = (a: string, b = "") => (onWindows ? a.toLowerCase() === b.toLowerCase() : a === b);
  for (const mapping of mappings) {
    const { localRoot, remoteRoot } = mapping;
    const root = split(isRelative(mapping) ? directory + remoteRoot.slice(1) : remoteRoot);
    if (root.every((part, index) => same(part, parts[index]))) {
      return [...split(localRoot), ...parts.slice(root.length)].join("/");
    }
  }
  return file;
}

/** A cell's code is named by a hash of its text, in ipykernel's way or in IPython's. */
export function isCell(file: string): boolean {
  return /[\\/]ipykernel_\d+[\\/]\d+\.py$|^<ipython-input-/.test(file);
}

export function placeText({ file, line }: Source): string {
  return `${isCell(file) ? "cell" : split(file).at(-1)}:${line}`;
}

function split(path: string): string[] {
  return path.replace(/[\\/]+$/, "").split(/[\\/]/);
}
