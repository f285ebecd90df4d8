/** Turns what a menu, a link or a keybinding passes to a command into the subject of a query. */

import * as vscode from "vscode";
import type { Stop } from "../debug/stop";
import { findIds } from "../ids";
import { defaultRange } from "../language/debugHover";
import type { LanguageServer } from "../language/languageServer";
import { Target } from "../language/lspExtensions";
import { TreeNode } from "../panel/treeNode";
import type { Subject } from "../protocol";
import { promptIds } from "./prompts";

const WORD = /[\p{L}\p{N}_]+/u;
/** A name or a path, or `id()` of one. */
const RUNS_NO_CALL = /^(id\()?[\p{L}_][^\s()]*\)?$/u;

/** What the context menus of Variables and Watch pass. */
interface VariableContext {
  container?: { variablesReference: number };
  variable: { name: string; value: string; evaluateName?: string };
}

/** Gives undefined where the argument names nothing, as from the palette. */
export async function subjectOf(
  argument: unknown,
  stop: Stop,
  server: LanguageServer,
): Promise<Subject | undefined> {
  if (typeof argument === "string") return { target: argument };
  if (argument instanceof TreeNode) return rowSubject(argument, stop);
  if (isVariable(argument)) {
    const { evaluateName, name } = argument.variable;
    const container = argument.container?.variablesReference ?? 0;
    const hidden = stop.debuggee.variables.hiddenGlobal(evaluateName ?? "", container);
    if (hidden) {
      throw new Error(`A local hides the global ${hidden}. Select another frame in Call Stack.`);
    }
    if (evaluateName) return { target: evaluateName };
    throw new Error(`The debugger gives no expression for "${name}". Use the entry above it.`);
  }
  const target = argument instanceof vscode.Uri ? await atCursor(server) : undefined;
  return target ? { target } : undefined;
}

/** Gives undefined if the user backs out of the prompt. */
export async function idSubjectOf(
  argument: unknown,
  stop: Stop,
  server: LanguageServer,
): Promise<Subject | undefined> {
  if (typeof argument === "string") return idSubject(argument);
  if (isVariable(argument) && !argument.variable.evaluateName) {
    return { text: argument.variable.value };
  }
  if (argument instanceof vscode.Uri) {
    const text = await atCursor(server);
    if (text) return idSubject(text);
  } else if (argument) {
    const subject = await subjectOf(argument, stop, server);
    if (subject) return subject;
  }
  const typed = await promptIds(selectedText().replace(/\s+/g, " "));
  if (typed === "") return idSubject(await vscode.env.clipboard.readText());
  if (typed === undefined) return undefined;
  return findIds(typed).length > 0 ? { text: typed } : { target: typed };
}

/** Text that the user did not type is taken for an expression only if that calls nothing. */
function idSubject(text: string): Subject {
  const isPath = RUNS_NO_CALL.test(text.trim());
  return isPath && findIds(text).length === 0 ? { target: text.trim() } : { text };
}

function rowSubject(node: TreeNode, stop: Stop): Subject {
  if (node.stop === stop) return { handle: node.row.handle, target: node.expression };
  throw new Error("That row is from an earlier stop. Choose it again.");
}

function isVariable(argument: unknown): argument is VariableContext {
  return typeof argument === "object" && argument !== null && "variable" in argument;
}

function selectedText(): string {
  const editor = vscode.window.activeTextEditor;
  return editor?.document.getText(editor.selection).trim() ?? "";
}

async function atCursor(server: LanguageServer): Promise<string | undefined> {
  const editor = vscode.window.activeTextEditor;
  if (!editor) return undefined;
  const { document, selection } = editor;
  const word = document.getWordRangeAtPosition(selection.start, WORD);
  const isInWord = selection.isEmpty || word?.contains(selection);
  const at = isInWord ? selection.start : selection.end;
  let path = await server.askAt(Target, document, at);
  if (path === undefined) {
    const range = defaultRange(document, selection.end);
    path = range && document.getText(range);
  }
  // A double click takes `head` out of `self.head`, and a drag may take any end of a path.
  const isMeant = isInWord || path?.endsWith(`.${selectedText()}`);
  return (isMeant && path) || selectedText();
}
