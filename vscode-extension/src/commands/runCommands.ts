/** The commands that record a run, or compare one. */
import * as vscode from "vscode";
import type { Settings } from "../protocol";
import type { CommandContext } from "./context";

const FILTERS = { "Recorded run": ["loupe"] };

export async function breakOnDifference(context: CommandContext, argument: unknown): Promise<void> {
  const defaultUri = vscode.workspace.workspaceFolders?.[0]?.uri;
  const options = { title: "Break on First Difference From", filters: FILTERS, defaultUri };
  const file = pathOf(argument) ?? (await vscode.window.showOpenDialog(options))?.[0]?.fsPath;
  if (file === undefined) return;
  await context.breakpoints.add({ on: "difference", file });
}

/** A run is saved from its first step, so this starts one. */
export async function saveRun(context: CommandContext, argument: unknown): Promise<void> {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const defaultUri = folder && vscode.Uri.joinPath(folder, "run.loupe");
  const options = { title: "Run and Save To", filters: FILTERS, defaultUri };
  const saveTo = pathOf(argument) ?? (await vscode.window.showSaveDialog(options))?.fsPath;
  if (saveTo === undefined) return;
  if (context.focus.debuggee) await restartWith(context, { saveTo }, "Use `torchloupe record`.");
  else await context.debuggees.start({ saveTo });
}

export function restartWithLevel(record: "values" | "ops") {
  const remedy = `Set torchloupe.record to "${record}", which records from that moment on.`;
  return (context: CommandContext) =>
    restartWith(context, { record, everyStep: record === "values" }, remedy);
}

async function restartWith(
  { focus, debuggees }: CommandContext,
  overrides: Partial<Settings>,
  remedy: string,
): Promise<void> {
  let session = focus.debuggee?.session;
  if (!session) throw new Error("No Python program is being debugged. Start one first.");
  while (session.parentSession && debuggees.find(session.parentSession)) {
    session = session.parentSession;
  }
  if (session.configuration.request !== "launch") {
    throw new Error(`The debugger attached to this program and cannot restart it. ${remedy}`);
  }
  await debuggees.restart(session, overrides);
}

function pathOf(argument: unknown): string | undefined {
  if (argument instanceof vscode.Uri) return argument.fsPath;
  return typeof argument === "string" ? argument : undefined;
}
