import * as vscode from "vscode";
import { SavedSubject } from "../debug/savedSubject";
import { openSource } from "../debug/openSource";
import { compareAcrossRanks } from "../debug/ranks";
import { log } from "../log";
import { Answer } from "../panel/answers";
import { TreeNode } from "../panel/treeNode";
import type { PictureKind } from "../pictures/picture";
import { withoutLinks } from "../plainText";
import { isOutdated, messageOf } from "../protocol";
import type { Query, Subject } from "../protocol";
import { silence } from "../settings";
import { stopOf } from "./context";
import type { CommandContext } from "./context";
import { debugExample } from "./examples";
import { promptExpression, promptOneOf } from "./prompts";
import { breakOnDifference, restartWithLevel, saveRun } from "./runCommands";
import { showStatus } from "./status";
import { breakOnModule, removeBreakpoint, stepToNextModule } from "./breakpointCommands";
import { idSubjectOf, subjectOf } from "./subjects";

type Command = (context: CommandContext, argument: unknown) => unknown;

const COMMANDS: Record<string, Command> = {
  showHooks: query("hooks", "Show Hooks"),
  showLineage: query("lineage", "Show Lineage"),
  showCalls: query("calls", "Show Calls"),
  whyNoGrad: query("grad", "Why Is .grad None?"),
  showAllHooks: (context) => ask(context, "hooks", {}),
  trackChanges: (context) => ask(context, "changes", {}),
  showMemory: (context) => ask(context, "memory", {}),
  viewTensor: picture("viewer", "grad", "View Tensor"),
  showGraph: picture("graph", "lineage", "Show Lineage Graph"),
  showLayers,
  compareModules,
  compareRanks,
  breakOnModule,
  breakOnNan: ({ breakpoints }) => breakpoints.add({ on: "nan" }),
  breakOnWarning: ({ breakpoints }) => breakpoints.add({ on: "warning" }),
  breakOnDifference,
  removeBreakpoint,
  stepToNextModule,
  resolveId,
  restartWithOps: restartWithLevel("ops"),
  restartWithValues: restartWithLevel("values"),
  saveRun,
  showStatus,
  debugExample: ({ extension }, name) => debugExample(extension, name),
  pin,
  unpin,
  dismiss: ({ panel }, node) => panel.dismiss(node instanceof TreeNode ? node.answer : undefined),
  dismissAll: ({ panel }) => panel.dismiss(),
  silenceFinding: onRow(({ row }) => silence(String(row.data.code))),
  copyName: onRow((node) => vscode.env.clipboard.writeText(node.name ?? node.row.label)),
  copyId: onRow((node) => node.objectId && vscode.env.clipboard.writeText(node.objectId)),
  goToSource: onRow(({ row, stop }) => row.source && openSource(stop.debuggee, row.source)),
};

export function registerCommands(context: CommandContext): vscode.Disposable[] {
  return Object.entries(COMMANDS).map(([name, command]) =>
    vscode.commands.registerCommand(`torchloupe.${name}`, async (argument: unknown) => {
      try {
        await command(context, argument);
      } catch (error) {
        const moved = "The program moved on before Torchloupe could answer. Ask again at a stop.";
        const message = isOutdated(error) ? moved : messageOf(error);
        log.warn(`${name}: ${messageOf(error)}`);
        void vscode.window.showWarningMessage(withoutLinks(message));
      }
    }),
  );
}

function onRow(action: (node: TreeNode) => unknown): Command {
  return (_, argument) => {
    if (argument instanceof TreeNode) return action(argument);
    throw new Error("This command works on a row. Right-click one in the Torchloupe panel.");
  };
}

function query(name: Query, title: string): Command {
  return async (context, argument) => {
    const subject = await subjectOrPrompt(context, argument, name, title);
    if (subject) await ask(context, name, subject);
  };
}

function ask({ focus, panel }: CommandContext, name: Query, subject: Subject): Promise<void> {
  const stop = stopOf(focus);
  return panel.ask(stop, Answer.toQuery(name, subject, stop));
}

/** `offers` is the query whose targets the prompt lists. */
function picture(kind: PictureKind, offers: Query, title: string): Command {
  return async (context, argument) => {
    const subject = await subjectOrPrompt(context, argument, offers, title);
    if (!subject) return;
    const name =
      argument instanceof TreeNode ? (argument.name ?? argument.row.label) : subject.target;
    context.pictures.show(kind, name ?? "", new SavedSubject(subject, stopOf(context.focus)));
  };
}

/** From then on the run records every step, so that the map fills as the program goes on. */
async function showLayers(context: CommandContext, argument: unknown): Promise<void> {
  const subject = await subjectOrPrompt(context, argument, "layers", "Show Layers");
  if (!subject) return;
  await ask(context, "layers", subject);
  const stop = stopOf(context.focus);
  context.pictures.show("layers", subject.target ?? "", new SavedSubject(subject, stop));
  if (stop.debuggee.overrides.everyStep) return;
  stop.debuggee.overrides.everyStep = true;
  await context.debuggees.configure();
}

/** A keybinding may pass both, with a comma between them. */
async function compareModules(context: CommandContext, argument: unknown): Promise<void> {
  if (typeof argument === "string") return ask(context, "diff", { target: argument });
  const first = await subjectOrPrompt(context, argument, "diff", "Compare");
  if (!first) return;
  if (!first.target) throw new Error("This object has no name in this frame. Select another.");
  const second = await promptExpression(
    stopOf(context.focus),
    "diff",
    `Compare ${first.target} With`,
  );
  if (second !== undefined) await ask(context, "diff", { target: `${first.target}, ${second}` });
}

async function compareRanks(context: CommandContext, argument: unknown): Promise<void> {
  const subject = await subjectOrPrompt(context, argument, "show", "Compare Across Ranks");
  if (!subject) return;
  const { target } = subject;
  if (!target) throw new Error("This object has no name by which another rank could find it.");
  const stop = stopOf(context.focus);
  const answer = new Answer("ranks", { target }, stop, (now) =>
    compareAcrossRanks(now, target, context.debuggees.all),
  );
  await context.panel.ask(stop, answer);
}

async function subjectOrPrompt(
  { focus, server }: CommandContext,
  argument: unknown,
  name: Query,
  title: string,
): Promise<Subject | undefined> {
  const subject = await subjectOf(argument, stopOf(focus), server);
  if (subject) return subject;
  const target = await promptExpression(stopOf(focus), name, title);
  return target === undefined ? undefined : { target };
}

async function resolveId(context: CommandContext, argument: unknown): Promise<void> {
  const subject = await idSubjectOf(argument, stopOf(context.focus), context.server);
  if (subject) await ask(context, "whois", subject);
}

async function pin(context: CommandContext, argument: unknown): Promise<void> {
  const subject = await subjectOrPrompt(context, argument, "show", "Pin Expression");
  if (subject?.target) await context.panel.pin(subject.target);
}

async function unpin({ panel }: CommandContext, argument: unknown): Promise<void> {
  if (panel.pinned.length === 0) throw new Error("No expression is pinned.");
  const expression =
    argument instanceof TreeNode
      ? argument.pin
      : await promptOneOf("Unpin Expression", panel.pinned);
  if (expression !== undefined) await panel.unpin(expression);
}
