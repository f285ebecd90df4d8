import { setTimeout as delay } from "node:timers/promises";
import type { DebugProtocol } from "@vscode/debugprotocol";
import type * as vscode from "vscode";
import { messageOf } from "../protocol";
import type { Sample, TitledRows } from "../protocol";
import type { Debuggee } from "./debuggee";
import type { Stop } from "./stop";

/** A process that holds the interpreter's lock in native code cannot answer at all. */
const TIMEOUT_MS = 5000;

/** Asks each rank for its sample of an expression, and the selected one to compare them. */
export async function compareAcrossRanks(
  stop: Stop,
  target: string,
  debuggees: Debuggee[],
): Promise<TitledRows> {
  const frames = await stop.debuggee.frames(stop.threadId);
  const place = frames.find(({ id }) => id === stop.frame);
  const samples = [...(await ranksOf(stop.debuggee, debuggees))].map(
    async ([rank, debuggee]): Promise<Sample> => {
      try {
        const frame = debuggee === stop.debuggee ? stop.frame : await frameLike(place, debuggee);
        const channel = await debuggee.connect();
        const sample = await channel.request("sample", { frame, target }, stop.signal);
        return { rank, sample, reason: null };
      } catch (error) {
        return { rank, sample: null, reason: messageOf(error) };
      }
    },
  );
  return stop.request("compare", {
    frame: stop.frame,
    target,
    samples: await Promise.all(samples),
  });
}

/** Call Stack knows a child process only by its pid. */
export async function nameByRank(debuggee: Debuggee): Promise<void> {
  const { session } = debuggee;
  if (!session.parentSession || session.name.startsWith("rank ")) return;
  const name = session.name;
  const rank = await rankOf(debuggee);
  if (rank !== null) session.name = `rank ${rank} · ${name}`;
}

/** A DataLoader worker claims its parent's rank, so each rank is the oldest process that has it. */
async function ranksOf(own: Debuggee, all: Debuggee[]): Promise<Map<number | null, Debuggee>> {
  const others = all.filter((other) => other !== own && isSameJob(other.session, own.session));
  const candidates = [own, ...others.sort((a, b) => a.startedAt - b.startedAt)];
  const ranks = await Promise.all(
    candidates.map((each) => Promise.race([rankOf(each), delay(TIMEOUT_MS, null)])),
  );
  const found = new Map<number | null, Debuggee>();
  candidates.forEach((each, at) => {
    const rank = ranks[at] ?? null;
    if (!found.has(rank) && (rank !== null || each === own)) found.set(rank, each);
  });
  return found;
}

async function rankOf(debuggee: Debuggee): Promise<number | null> {
  try {
    const { rank } = await (await debuggee.connect()).request("status", {});
    return typeof rank === "number" ? rank : null;
  } catch {
    // A launcher that has not imported torch, or a process that has just ended.
    return null;
  }
}

/** The ranks of a remote job are attached to one by one. */
function isSameJob(...sessions: [vscode.DebugSession, vscode.DebugSession]): boolean {
  const roots = sessions.map(rootOf);
  return roots[0] === roots[1] || roots.every((root) => root.configuration.request === "attach");
}

export function rootOf(session: vscode.DebugSession): vscode.DebugSession {
  return session.parentSession ? rootOf(session.parentSession) : session;
}

async function frameLike(
  place: DebugProtocol.StackFrame | undefined,
  debuggee: Debuggee,
): Promise<number> {
  if (debuggee.stoppedThread === undefined) throw new Error("it is not stopped");
  const frame = (await debuggee.frames(debuggee.stoppedThread)).find(
    ({ name, source }) => name === place?.name && source?.path === place.source?.path,
  );
  if (!frame) throw new Error(`it is stopped outside ${place?.name ?? "this function"}`);
  return frame.id;
}
