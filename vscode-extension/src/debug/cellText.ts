/** Where a cell's code lies in a text: how many lines come before its first that is not blank. */

/** In a notebook, the text is that one cell. */
export function linesAboveInCell(code: string, text: string): number | undefined {
  const isSame = codeLines(code).join("\n") === codeLines(text).join("\n");
  return isSame ? lines(text).findIndex(Boolean) : undefined;
}

/** A script may hold the same code twice. Then it is the one nearest to the line index `near`. */
export function linesAboveInScript(code: string, text: string, near: number): number | undefined {
  const ran = codeLines(code);
  // Debug Cell puts this line in front, to stop at the cell's start.
  const added = Number(ran[0] === "breakpoint()");
  const [own, all] = [ran.slice(added), lines(text)];
  const [start] = [...all.keys()]
    .filter((first) => own.every((line, index) => line === all[first + index]))
    .sort((a, b) => Math.abs(a - near) - Math.abs(b - near));
  return start === undefined || own.length === 0 ? undefined : start - added;
}

function codeLines(code: string): string[] {
  const all = lines(code.trimEnd());
  return all.slice(all.findIndex(Boolean));
}

function lines(text: string): string[] {
  return text.split(/\r\n|\r|\n/).map((line) => line.trimEnd());
}
