import * as vscode from "vscode";
import type { Debuggee } from "../debug/debuggee";
import { log } from "../log";
import { withoutLinks } from "../plainText";
import { messageOf } from "../protocol";
import type { CommandContext } from "./context";

/** Shows what a bug report needs, and offers to copy it. */
export async function showStatus({ extension, focus, server }: CommandContext): Promise<void> {
  const { version } = extension.extension.packageJSON as { version: string };
  const facts = {
    Torchloupe: version,
    "VS Code": vscode.version,
    platform: `${process.platform} ${process.arch}`,
    remote: vscode.env.remoteName,
    "language server": server.isRunning ? "running" : "not running",
    ...(await programFacts(focus.debuggee)),
  };
  const lines = Object.entries(facts)
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([name, value]) => `${name}: ${value}`);
  log.info(lines.join("\n"));
  const pressed = await vscode.window.showInformationMessage(
    withoutLinks(lines.join(" · ")),
    "Copy",
  );
  if (pressed) await vscode.env.clipboard.writeText(lines.join("\n"));
}

async function programFacts(debuggee: Debuggee | undefined): Promise<object> {
  if (!debuggee) return { program: "none is being debugged" };
  const { type, configuration } = debuggee.session;
  const session = `${type} ${configuration.request}`;
  try {
    const channel = await debuggee.connect();
    return { session, transport: channel.transport.name, ...(await channel.request("status", {})) };
  } catch (error) {
    return { session, program: messageOf(error) };
  }
}
