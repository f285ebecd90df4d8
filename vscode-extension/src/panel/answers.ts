import type * as vscode from "vscode";
import type { Debuggee } from "../debug/debuggee";
import type { Stop } from "../debug/stop";
import type { Query, Subject, Titled } from "../protocol";

let nextKey = 1;

/** A question that the user asked by a command, and the sidecar's latest answer to it. */
export class Answer {
  readonly key = `answer:${nextKey++}`;
  title = "";
  private readonly debuggee: Debuggee;
  private readonly epoch: number;
  private latest: { stop: Stop; result: Titled } | undefined;

  /** `subject` may hold both a handle, which is exact, and the target that outlasts it. */
  constructor(
    readonly query: Query,
    private readonly subject: Subject,
    stop: Stop,
  ) {
    this.debuggee = stop.debuggee;
    this.epoch = stop.debuggee.epoch;
  }

  /** Handles and pasted ids mean nothing once the program has moved; expressions still do. */
  holdsAt(stop: Stop): boolean {
    return this.subjectAt(stop) !== undefined;
  }

  repeats(other: Answer): boolean {
    return this.query === other.query && this.about === other.about;
  }

  async ask(stop: Stop, token?: vscode.CancellationToken): Promise<Titled> {
    if (this.latest?.stop === stop) return this.latest.result;
    const params = { frame: stop.frame, query: this.query, ...this.subjectAt(stop) };
    const result = await stop.request("query", params, token);
    this.latest = { stop, result };
    this.title = result.title;
    return result;
  }

  private get about(): unknown {
    return this.subject.target ?? this.subject.text ?? this.subject.handle;
  }

  private subjectAt({ debuggee }: Stop): Subject | undefined {
    const { target, handle, text } = this.subject;
    if (handle === undefined && text === undefined) return { target };
    if (debuggee === this.debuggee && debuggee.epoch === this.epoch) return { handle, text };
    return target === undefined ? undefined : { target };
  }
}
