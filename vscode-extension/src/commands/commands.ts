import * as vscode from "vscode";
import { LastingSubject } from "../debug/lastingSubject";
import { openSource } from "../debug/openSource";
import { compareAcrossRanks } from "../debug/ranks";
import { log } from "../log";
import { Answer } from "../panel/answers";
import { Node } from "../panel/node";
import type { PictureKind } from "../pictures/picture";
import { withoutLinks } from "../plainText";
import { isOvertaken, messageOf } from "../protocol";
import type { Query, Subject } from "../protocol";
import { stopOf } from "./parts";
import type { Parts } from "./parts";
import { promptExpression, promptOneOf } from "./prompts";
import { showStatus } from "./status";
import { breakOnModule, removeBreakpoint, stepToNextModule } from "./stopping";
import { idSubjectOf, subjectOf } from "./subjects";

type Command = (parts: Parts, argument: unknown) => unknown;

const COMMANDS: Record<string, Command> = {
  showHooks: query("hooks", "Show Hooks"),
  showLineage: query("lineage", "Show Lineage"),
  showCalls: query("calls", "Show Calls"),
  whyNoGrad: query("grad", "Why Is .grad None?"),
  showAllHooks: (parts) => ask(parts, "hooks", {}),
  trackChanges: (parts) => ask(parts, "changes", {}),
  showMemory: (parts) => ask(parts, "memory", {}),
  viewTensor: picture("viewer", "grad", "View Tensor"),
  showGraph: picture("graph", "lineage", "Show Lineage Graph"),
  compareRanks,
  breakOnModule,
  breakOnNan: ({ breakpoints }) => breakpoints.add({ on: "nan" }),
  removeBreakpoint,
  stepToNextModule,
  resolveId,
  restartWithOps,
  showStatus: ({ version, focus, server }) => showStatus(version, focus.debuggee, server.isRunning),
  pin,
  unpin,
  dismiss: ({ panel }, node) => panel.dismiss(node instanceof Node ? node.answer : undefined),
  dismissAll: ({ panel }) => panel.dismiss(),
  copyName: onRow((node) => vscode.env.clipboard.writeText(node.name ?? node.row.label)),
  copyId: onRow((node) => node.objectId && vscode.env.clipboard.writeText(node.objectId)),
  goToSource: onRow(({ row, stop }) => row.source && openSource(stop.debuggee, row.source)),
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

function onRow(action: (node: Node) => unknown): Command {
  return (_, argument) => {
    if (argument instanceof Node) return action(argument);
    throw new Error("This command works on a row. Right-click one in the Torchloupe panel.");
  };
}

function query(name: Query, title: string): Command {
  return async (parts, argument) => {
    const subject = await subjectOrPrompt(parts, argument, name, title);
    if (subject) await ask(parts, name, subject);
  };
}

function ask({ focus, panel }: Parts, name: Query, subject: Subject): Promise<void> {
  const stop = stopOf(focus);
  return panel.ask(stop, Answer.toQuery(name, subject, stop));
}

/** `offers` is the query whose targets the prompt lists. */
function picture(kind: PictureKind, offers: Query, title: string): Command {
  return async (parts, argument) => {
    const subject = await subjectOrPrompt(parts, argument, offers, title);
    if (!subject) return;
    const name = argument instanceof Node ? (argument.name ?? argument.row.label) : subject.target;
    parts.pictures.show(kind, name ?? "", new LastingSubject(subject, stopOf(parts.focus)));
  };
}

async function compareRanks(parts: Parts, argument: unknown): Promise<void> {
  const subject = await subjectOrPrompt(parts, argument, "show", "Compare Across Ranks");
  if (!subject) return;
  const { target } = subject;
  if (!target) throw new Error("This object has no name by which another rank could find it.");
  const stop = stopOf(parts.focus);
  const answer = new Answer("ranks", { target }, stop, (now) =>
    compareAcrossRanks(now, target, parts.debuggees.all),
  );
  await parts.panel.ask(stop, answer);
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

async function resolveId(parts: Parts, argument: unknown): Promise<void> {
  const subject = await idSubjectOf(argument, stopOf(parts.focus), parts.server);
  if (subject) await ask(parts, "whois", subject);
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
