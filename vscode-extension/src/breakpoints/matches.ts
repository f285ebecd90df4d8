import * as vscode from "vscode";
import type { Debuggees } from "../debug/debuggees";
import type { Focus } from "../debug/focus";
import type { Stop } from "../debug/stop";
import { log } from "../log";
import { withoutLinks } from "../plainText";
import { isOutdated, messageOf } from "../protocol";
import type { BreakpointSpec } from "../protocol";

/** How many modules each pattern matched at the latest stop of the latest run. */
export class Matches {
  private readonly counts = new Map<string, number>();
  private hasEnded = false;

  constructor(
    private readonly armed: () => BreakpointSpec[],
    private readonly onChange: () => void,
  ) {}

  of(pattern: string): { isArmed: boolean; text: string } {
    const count = this.counts.get(pattern);
    if (count) return { isArmed: true, text: count === 1 ? "1 module" : `${count} modules` };
    if (count === undefined) return { isArmed: false, text: "no match yet" };
    return { isArmed: false, text: this.hasEnded ? "matched no module" : "matches no module" };
  }

  follow(debuggees: Debuggees, focus: Focus): vscode.Disposable {
    return vscode.Disposable.from(
      focus.onDidChange(() => focus.stop && void this.count(focus.stop)),
      debuggees.onActivity(({ debuggee, kind }) => {
        if (debuggee.session.parentSession || (kind !== "started" && kind !== "ended")) return;
        this.hasEnded = kind === "ended";
        // One that had matched a module that ran would have stopped the program.
        if (this.hasEnded) for (const pattern of this.patterns) this.note(pattern, 0);
        else this.counts.clear();
        this.onChange();
      }),
    );
  }

  private get patterns(): string[] {
    return this.armed().flatMap((each) => (each.on === "module" ? [each.pattern] : []));
  }

  private note(pattern: string, count: number): void {
    this.counts.set(pattern, count || (this.counts.get(pattern) ?? 0));
  }

  private async count(stop: Stop): Promise<void> {
    const breaks = this.armed().filter((each) => each.on === "module");
    if (breaks.every(({ pattern }) => this.counts.get(pattern))) return;
    try {
      const counts = await stop.request("matches", { frame: stop.frame, breaks });
      breaks.forEach(({ pattern }, at) => {
        if (!counts[at] && !this.counts.has(pattern)) warnOf(pattern);
        this.note(pattern, counts[at] ?? 0);
      });
      this.onChange();
    } catch (error) {
      if (!isOutdated(error)) log.warn(`The breakpoints were not matched: ${messageOf(error)}`);
    }
  }
}

function warnOf(pattern: string): void {
  const remedy = "A pattern is the end of a module's name, a class, or a glob such as *.attn.";
  const text = `No module matches "${pattern}" so far. ${remedy}`;
  void vscode.window.showWarningMessage(withoutLinks(text));
}
