import { placeText } from "../debug/pathMappings";
import { escapeHtml } from "../plainText";
import type { Outline, Related, Source } from "../protocol";

export interface Places {
  /** The address of a link to this place. */
  href(place: Source): string;
  /** The line's text, if it is still the one that ran. */
  line(place: Source): string | undefined;
}

/** A finding in full: its headline, its fix, its places with their source, and its evidence. */
export function findingHtml(finding: Outline, places: Places): string {
  const link = (place: Source, text = placeText(place)) => {
    const [href, title] = [places.href(place), placeText(place)].map(escapeHtml);
    return `<a href="${href}" title="${title}">${escapeHtml(text)}</a>`;
  };

  const placeHtml = (place: Related) => {
    const line = places.line(place);
    const code = line === undefined ? "" : `<pre>${marked(line, place)}</pre>`;
    return `<div class="place">${link(place)} ${escapeHtml(place.label)}${code}</div>`;
  };

  const rowHtml = ({ label, detail, source, children }: Outline, level: number): string => {
    // Two spaces part a row's columns, and a line should break there first.
    const columns = detail.split("  ").map((column) => `<span>${escapeHtml(column)}</span>`);
    return `<li class="level-${Math.min(level, 1)}">
      <span>${source ? link(source, label) : escapeHtml(label)}</span>${columns.join("")}
    </li>${children.map((child) => rowHtml(child, level + 1)).join("")}`;
  };

  const { fix = "", related = [], severity = "" } = finding.data;
  const ownPlace = finding.source ? [{ ...finding.source, label: "", span: null }] : [];
  // The first child is the fix.
  const evidence = finding.children.slice(1).filter(({ kind }) => kind !== "place");
  return `<article class="${escapeHtml(severity)}">
    <h1>${escapeHtml(finding.label)} <small>${escapeHtml(finding.detail)}</small></h1>
    <p class="fix"><b>Fix:</b> ${escapeHtml(fix)}</p>
    ${(related.length > 0 ? related : ownPlace).map(placeHtml).join("")}
    <ul>${evidence.map((row) => rowHtml(row, 0)).join("")}</ul>
  </article>`;
}

function marked(text: string, { line, span }: Related): string {
  if (!span) return escapeHtml(text.trim());
  const bytes = Buffer.from(text);
  const [start, end] = [span[0] === line ? span[1] : 0, span[2] === line ? span[3] : bytes.length];
  const part = (from: number, to?: number) => escapeHtml(bytes.toString("utf8", from, to));
  return `${part(0, start).trimStart()}<mark>${part(start, end).trim()}</mark>${part(end)}`;
}
