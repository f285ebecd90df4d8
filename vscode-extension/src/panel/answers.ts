import { SavedSubject } from "../debug/savedSubject";
import type { Stop } from "../debug/stop";
import type { Query, Row, Subject, TitledRows } from "../protocol";

let nextKey = 1;

type Fetch = (stop: Stop, subject: Subject) => Promise<TitledRows>;

/** A question that the user asked by a command, and the sidecar's latest answer to it. */
export class Answer {
  readonly key = `answer:${nextKey++}`;
  title = "";
  isLatest = true;
  /** Why it had no answer when it was last asked, as in a frame without its variable. */
  failure: string | undefined;
  private readonly subject: SavedSubject;
  private latest: { stop: Stop; result: Promise<TitledRows> } | undefined;

  constructor(
    readonly question: Query | "ranks",
    subject: Subject,
    stop: Stop,
    private readonly fetch: Fetch,
  ) {
    this.subject = new SavedSubject(subject, stop);
  }

  static toQuery(query: Query, subject: Subject, stop: Stop): Answer {
    return new Answer(query, subject, stop, (now, about) =>
      now.request("query", { frame: now.frame, query, ...about }),
    );
  }

  /** These compare a stop with the last one at which they were asked, so none may be left out. */
  get isTracking(): boolean {
    return this.question === "changes" || this.question === "memory";
  }

  holdsAt(stop: Stop): boolean {
    return this.subject.at(stop) !== undefined;
  }

  isSameAs(other: Answer): boolean {
    return this.question === other.question && this.subject.isSameAs(other.subject);
  }

  async ask(stop: Stop): Promise<TitledRows> {
    if (this.latest?.stop !== stop) {
      this.latest = { stop, result: this.fetch(stop, this.subject.at(stop) ?? {}) };
    }
    const result = await this.latest.result;
    this.title = result.title;
    if (this.latest?.stop === stop) this.failure = failureOf(result.rows);
    return result;
  }

  forget(): void {
    this.latest = undefined;
  }
}

export function failureOf([first, ...rest]: Row[]): string | undefined {
  return first?.kind === "error" && rest.length === 0
    ? `${first.label}: ${first.detail}`
    : undefined;
}
