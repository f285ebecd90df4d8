import { decode, encode } from "@msgpack/msgpack";
import { MAX_FRAME_BYTES, RequestError } from "../protocol";

const PREFIX_BYTES = 4;

export function encodeFrame(message: unknown): Buffer {
  const body = encode(message, { ignoreUndefined: true });
  if (body.length > MAX_FRAME_BYTES) {
    throw new RequestError("protocol", "The request is larger than 32 MiB. Send less text.");
  }
  const prefix = Buffer.alloc(PREFIX_BYTES);
  prefix.writeUInt32BE(body.length);
  return Buffer.concat([prefix, body]);
}

/** Turns a stream of bytes, cut anywhere, back into messages. Throws on a broken frame. */
export class FrameDecoder {
  private chunks: Buffer[] = [];
  private held = 0;
  private needed = PREFIX_BYTES;

  push(chunk: Buffer): unknown[] {
    this.chunks.push(chunk);
    this.held += chunk.length;
    // Joining only once a frame is whole keeps a large frame linear in its size.
    if (this.held < this.needed) return [];

    const messages: unknown[] = [];
    let bytes = Buffer.concat(this.chunks);
    while (bytes.length >= (this.needed = frameSize(bytes))) {
      messages.push(decode(bytes.subarray(PREFIX_BYTES, this.needed)));
      bytes = bytes.subarray(this.needed);
    }
    this.chunks = [bytes];
    this.held = bytes.length;
    return messages;
  }
}

function frameSize(bytes: Buffer): number {
  if (bytes.length < PREFIX_BYTES) return PREFIX_BYTES;
  const length = bytes.readUInt32BE(0);
  if (length > MAX_FRAME_BYTES) throw new Error(`a frame claims ${length} bytes, above the limit`);
  return PREFIX_BYTES + length;
}
