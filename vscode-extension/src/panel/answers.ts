import { LastingSubject } from "../debug/lastingSubject";
import type { Stop } from "../debug/stop";
import type { Query, Subject, Titled } from "../protocol";

let nextKey = 1;

type Fetch = (stop: Stop, subject: Subject) => Promise<Titled>;

/** A question that the user asked by a command, and the sidecar's latest answer to it. */
export class Answer {
  readonly key = `answer:${nextKey++}`;
  title = "";
  private readonly subject: LastingSubject;
  private latest: { stop: Stop; result: Promise<Titled> } | undefined;

  constructor(
    readonly question: Query | "ranks",
    subject: Subject,
    stop: Stop,
    private readonly fetch: Fetch,
  ) {
    this.subject = new LastingSubject(subject, stop);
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

  repeats(other: Answer): boolean {
    return this.question === other.question && this.subject.repeats(other.subject);
  }

  async ask(stop: Stop): Promise<Titled> {
    if (this.latest?.stop !== stop) {
      this.latest = { stop, result: this.fetch(stop, this.subject.at(stop) ?? {}) };
    }
    const result = await this.latest.result;
    this.title = result.title;
    return result;
  }

  forget(): void {
    this.latest = undefined;
  }
}
