import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { encodeFrame, FrameDecoder } from "../../src/channel/frames";
import { MAX_FRAME_BYTES } from "../../src/protocol";

const fixtures = JSON.parse(readFileSync("../tests/fixtures/frames.json", "utf8")) as {
  message: unknown;
  hex: string;
}[];

test("frames are the bytes that Python writes", () => {
  assert.ok(fixtures.length > 0);
  for (const { message, hex } of fixtures) assert.equal(encodeFrame(message).toString("hex"), hex);
});

test("a stream decodes alike wherever it is cut", () => {
  const stream = Buffer.from(fixtures.map(({ hex }) => hex).join(""), "hex");
  for (const size of [1, 2, 3, 5, 64, stream.length]) {
    const decoder = new FrameDecoder();
    const messages = [];
    for (let at = 0; at < stream.length; at += size) {
      messages.push(...decoder.push(stream.subarray(at, at + size)));
    }
    assert.deepEqual(
      messages,
      fixtures.map(({ message }) => message),
    );
  }
});

test("a frame above the limit is refused in both directions", () => {
  assert.throws(() => new FrameDecoder().push(Buffer.from("02000001", "hex")), /above the limit/);
  assert.throws(() => encodeFrame(new Uint8Array(MAX_FRAME_BYTES)), /larger than 32 MiB/);
});
