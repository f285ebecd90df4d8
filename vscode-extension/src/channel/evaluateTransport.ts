import { expressions, messageOf } from "../protocol";
import type { Transport, Receiver } from "./channel";

/** Carries frames inside DAP `evaluate` requests, which reach wherever the debugger does. */
export class EvaluateTransport implements Transport {
  readonly name = "evaluate";
  private outbox: Buffer[] = [];
  private receiver: Receiver | undefined;
  private busy = false;

  constructor(private readonly evaluate: (expression: string) => Promise<string>) {}

  start(receiver: Receiver): void {
    this.receiver = receiver;
  }

  send(frame: Buffer): void {
    this.outbox.push(frame);
    if (this.busy) return;
    this.busy = true;
    // A round trip takes tens of milliseconds, so requests made together travel together.
    setImmediate(() => void this.exchange());
  }

  close(): void {
    this.receiver = undefined;
  }

  /**
   * Cancels wait for the next request. Most come as the program resumes, which ends all reads
   * anyway, and under ipykernel a stop can be lost if it arrives during a request.
   */
  private async exchange(): Promise<void> {
    try {
      while (this.receiver?.awaitsReplies) {
        const frames = Buffer.concat(this.outbox.splice(0));
        const replies = await this.evaluate(expressions.exchange(frames));
        this.receiver?.receive(Buffer.from(replies, "base64"));
      }
    } catch (error) {
      this.receiver?.close(`The debugger did not carry the request: ${messageOf(error)}`);
    } finally {
      this.busy = false;
    }
  }
}
