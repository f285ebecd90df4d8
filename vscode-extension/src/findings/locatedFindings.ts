import * as vscode from "vscode";
import type { Debuggee } from "../debug/debuggee";
import type { Diagnostic, Outline } from "../protocol";

/** Findings in full, with each file that they name, and the text of it that ran if that is known. */
export interface LocatedRows {
  debuggee: Debuggee;
  rows: Outline[];
  files: Map<string, { uri: vscode.Uri; text: string | undefined }>;
}

/** A diagnostic with a `uri` beside each file, and by URI the text that ran, where it is known. */
export type LocatedFinding = Awaited<ReturnType<typeof locateFinding>>;

/** Only the editor knows the session's path mappings, and the cells of a notebook. */
export async function locateFinding(debuggee: Debuggee, finding: Diagnostic) {
  const texts: Record<string, string | undefined> = {};
  const located = async <T extends { file: string }>(place: T) => {
    const uri = await debuggee.locate(place.file);
    texts[uri.toString()] ??= await textThatRan(debuggee, uri);
    return { ...place, uri: uri.toString() };
  };
  const { uri } = await located(finding.source);
  const related = [];
  for (const place of finding.related) related.push(await located(place));
  return { ...finding, uri, related, edit: finding.edit && (await located(finding.edit)), texts };
}

export async function locateRows(debuggee: Debuggee, rows: Outline[]): Promise<LocatedRows> {
  const files: LocatedRows["files"] = new Map();
  for (const file of new Set(filesOf(rows))) {
    const uri = await debuggee.locate(file);
    files.set(file, { uri, text: await textThatRan(debuggee, uri) });
  }
  return { debuggee, rows, files };
}

function filesOf(rows: Outline[]): string[] {
  return rows.flatMap(({ source, children }) => [
    ...(source ? [source.file] : []),
    ...filesOf(children),
  ]);
}

async function textThatRan(debuggee: Debuggee, uri: vscode.Uri): Promise<string | undefined> {
  try {
    const document = await vscode.workspace.openTextDocument(uri);
    if (uri.scheme !== "file" || debuggee.cells.wereFoundIn(document)) return document.getText();
    const { mtime } = await vscode.workspace.fs.stat(uri);
    return document.isDirty || mtime > debuggee.startedAt ? undefined : document.getText();
  } catch {
    return undefined;
  }
}
