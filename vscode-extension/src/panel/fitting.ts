/** A row is one line whose end is cut off, so a long name gives way to the shape after it. */

/** In pixels, of a side bar that nobody has resized, after a row's arrow, icon and scroll bar. */
const ROOM = 228;
const INDENT = 8;
const SHORTEST = 7;
const SHAPE = /^(?:[^[\]]{1,12} {2})?\w*\[[^\]]*\]/;

/** The label, with its middle left out if the shape that starts the detail needs the room. */
export function labelBefore(detail: string, label: string, depth: number): string {
  const shape = SHAPE.exec(detail)?.[0];
  if (!shape) return label;
  const room = ROOM - INDENT * depth - 0.9 * widthOf(` ${shape}`);
  const letters = [...label];
  let shown = label;
  for (let kept = Math.min(letters.length - 2, 40); kept >= SHORTEST; kept--) {
    if (widthOf(shown) <= room) break;
    const start = Math.floor(kept / 4);
    shown = `${letters.slice(0, start).join("")}…${letters.slice(start - kept).join("")}`;
  }
  return shown;
}

/** Generously, since the font is not known. */
function widthOf(text: string): number {
  const narrow = text.match(/[ ijlftr.,:[\]()"']/g)?.length ?? 0;
  const wide = text.match(/[mwMW…\u2e80-\uffff]/g)?.length ?? 0;
  return 8 * text.length - 3.4 * narrow + 5 * wide;
}
