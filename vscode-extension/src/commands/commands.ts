import * as vscode from "vscode";
import type { Debuggees } from "../debug/debuggees";
import type { Focus } from "../debug/focus";
import type { Stop } from "../debug/stop";
import type { LanguageServer } from "../language/languageServer";
import { log } from "../log";
import { Node } from "../panel/node";
import type { Panel } from "../panel/panel";
import { withoutLinks } from "../plainText";
import { isOvertaken, messageOf } from "../protocol";
import type { Query, Subject } from "../protocol";
import { promptExpression, promptOneOf } from "./prompts";
import { showStatus } from "./status";
import { idSubjectOf, subjectOf } from "./subjects";

interface Parts {
  version: string;
  debuggees: Debuggees;
  focus: Focus;
  panel: Panel;
  server: LanguageServer;
}

type Command = (parts: Parts, argument: unknown) => unknown;

const COMMANDS: Record<string, Command> = {
  showHooks: query("hooks", "Show Hooks"),
  showLineage: query("lineage", "Show Lineage"),
  showCalls: query("calls", "Show Calls"),
  whyNoGrad: query("grad", "Why Is .grad None?"),
  showAllHooks: ({ focus, panel }) => panel.ask(stopOf(focus), "hooks", {}),
  resolveId,
  restartWithOps,
  showStatus: ({ version, focus, server }) => showStatus(version, focus.debuggee, server.isRunning),
  pin,
  unpin,
  dismiss: ({ panel }, node) => panel.dismiss(node instanceof Node ? node.answer : undefined),
  dismissAll: ({ panel }) => panel.dismiss(),
  copyName: onRow((node) => vscode.env.clipboard.writeText(node.name ?? node.row.label)),
  copyId: onRow((node) => node.objectId && vscode.env.clipboard.writeText(node.objectId)),
  goToSource: onRow(goToSource),
};

export function registerCommands(parts: Parts): vscode.Disposable[] {
  return Object.entries(COMMANDS).map(([name, command]) =>
    vscode.commands.registerCommand(`torchloupe.${name}`, async (argument: unknown) => {
      try {
        await command(parts, argument);
      } catch (error) {
        const moved = "The program moved on before Torchloupe could answer. Ask again at a stop.";
        const message = isOvertaken(error) ? moved : messageOf(error);
        log.warn(`${name}: ${messageOf(error)}`);
        void vscode.window.showWarningMessage(withoutLinks(message));
      }
    }),
  );
}

function stopOf(focus: Focus): Stop {
  if (!focus.stop) throw new Error(focus.reason);
  return focus.stop;
}

function onRow(action: (node: Node) => unknown): Command {
  return (_, argument) => {
    if (argument instanceof Node) return action(argument);
    throw new Error("This command works on a row. Right-click one in the Torchloupe panel.");
  };
}

function query(name: Query, title: string): Command {
  return async (parts, argument) => {
    const subject = await subjectOrPrompt(parts, argument, name, title);
    if (subject) await parts.panel.ask(stopOf(parts.focus), name, subject);
  };
}

async function subjectOrPrompt(
  { focus, server }: Parts,
  argument: unknown,
  name: Query,
  title: string,
): Promise<Subject | undefined> {
  const subject = await subjectOf(argument, stopOf(focus), server);
  if (subject) return subject;
  const target = await promptExpression(stopOf(focus), name, title);
  return target === undefined ? undefined : { target };
}

async function resolveId({ focus, panel, server }: Parts, argument: unknown): Promise<void> {
  const subject = await idSubjectOf(argument, stopOf(focus), server);
  if (subject) await panel.ask(stopOf(focus), "whois", subject);
}

async function pin(parts: Parts, argument: unknown): Promise<void> {
  const subject = await subjectOrPrompt(parts, argument, "show", "Pin Expression");
  if (subject?.target) await parts.panel.pin(subject.target);
}

async function unpin({ panel }: Parts, argument: unknown): Promise<void> {
  if (panel.pinned.length === 0) throw new Error("No expression is pinned.");
  const expression =
    argument instanceof Node ? argument.pin : await promptOneOf("Unpin Expression", panel.pinned);
  if (expression !== undefined) await panel.unpin(expression);
}

async function restartWithOps({ focus, debuggees }: Parts): Promise<void> {
  let session = focus.debuggee?.session;
  if (!session) throw new Error("No Python program is being debugged. Start one first.");
  while (session.parentSession && debuggees.find(session.parentSession)) {
    session = session.parentSession;
  }
  if (session.configuration.request !== "launch") {
    throw new Error(
      "The debugger attached to this program and cannot restart it. " +
        'Set torchloupe.record to "ops", which records from that moment on.',
    );
  }
  await debuggees.restart(session, { record: "ops" });
}

async function goToSource({ row: { source }, stop }: Node): Promise<void> {
  if (!source) return;
  const uri = await stop.debuggee.locate(source.file);
  const document = await vscode.workspace.openTextDocument(uri).then(undefined, () => {
    throw new Error(
      `${source.file} cannot be opened here. ` +
        'If the program runs on another machine, add "pathMappings" to its debug configuration.',
    );
  });
  const line = document.lineAt(Math.min(Math.max(source.line, 1), document.lineCount) - 1);
  const start = new vscode.Position(line.lineNumber, line.firstNonWhitespaceCharacterIndex);
  await vscode.window.showTextDocument(document, { selection: new vscode.Range(start, start) });
}
