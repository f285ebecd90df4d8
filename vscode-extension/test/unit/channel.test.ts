import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { Channel } from "../../src/channel/channel";
import { EvaluateTransport } from "../../src/channel/evaluateTransport";
import { encodeFrame, FrameDecoder } from "../../src/channel/frames";
import { socketTransport } from "../../src/channel/socketTransport";

interface Sent {
  id: number;
  method: string;
  params: object;
}

const decode = (bytes: Buffer) => new FrameDecoder().push(bytes) as Sent[];

function open() {
  const sent: Sent[] = [];
  const send = (frame: Buffer) => void sent.push(...decode(frame));
  const channel = new Channel({ name: "list", start() {}, close() {}, send });
  const reply = (index: number, fields: object) =>
    channel.receive(encodeFrame({ v: 1, id: sent[index]?.id, ...fields }));
  return { channel, sent, reply };
}

test("replies find their requests in any order", async () => {
  const { channel, reply } = open();
  const first = channel.request("children", { handle: 1 });
  const second = channel.request("children", { handle: 2 });
  reply(1, { result: [] });
  reply(0, { error: { code: "stale", message: "Too late." } });
  await assert.rejects(first, { code: "stale", message: "Too late." });
  assert.deepEqual(await second, []);
});

test("a cancelled request ends at once, and its late reply is dropped", async () => {
  const { channel, sent, reply } = open();
  const abort = new AbortController();
  const request = channel.request("refine", { handle: 1 }, abort.signal);
  abort.abort();
  await assert.rejects(request, { code: "cancelled" });
  assert.deepEqual([sent[1]?.method, sent[1]?.params], ["cancel", { id: sent[0]?.id }]);
  reply(0, { result: null });
  assert.ok(channel.isOpen);
});

for (const [name, bytes] of Object.entries({
  "bytes that are not msgpack": Buffer.from("00000001c1", "hex"),
  "a message that is no reply": encodeFrame(null),
  "another version": encodeFrame({ v: 2, id: 1, result: null }),
  "an error without an id": encodeFrame({ v: 1, id: null, error: { message: "Broken." } }),
})) {
  test(`${name}: the channel closes, and every request ends`, async () => {
    const { channel } = open();
    const request = channel.request("status", {});
    channel.receive(bytes);
    await assert.rejects(request, { code: "disconnected" });
    await assert.rejects(channel.request("status", {}), { code: "disconnected" });
  });
}

test("a socket that is missing or closes mid-request leaves nothing waiting", async (t) => {
  const directory = mkdtempSync(join(tmpdir(), "torchloupe-"));
  t.after(() => rmSync(directory, { recursive: true }));
  const path = join(directory, "socket");
  await assert.rejects(socketTransport(path), { code: "ENOENT" });

  const server = createServer((socket) => socket.on("data", () => socket.destroy())).listen(path);
  t.after(() => server.close());
  const channel = new Channel(await socketTransport(path));
  await assert.rejects(channel.request("status", {}), { code: "disconnected" });
});

test("the evaluate transport batches requests, and polls only while replies are due", async () => {
  const trips: Sent[][] = [];
  const transport = new EvaluateTransport((expression) => {
    trips.push(decode(Buffer.from(/exchange\("(.*)"\)$/.exec(expression)?.[1] ?? "", "base64")));
    const due = trips.length === 3 ? trips.flat() : [];
    const replies = due.map(({ id, method }) => encodeFrame({ v: 1, id, result: method }));
    return Promise.resolve(Buffer.concat(replies).toString("base64"));
  });
  const channel = new Channel(transport);
  const requests = [channel.request("status", {}), channel.request("panel", { frame: 1 })];
  assert.deepEqual(await Promise.all(requests), ["status", "panel"]);
  assert.deepEqual(
    trips.map((trip) => trip.length),
    [2, 0, 0],
  );
});

test("over evaluate, a cancel travels with the next request and never alone", async () => {
  const trips: string[][] = [];
  const stop = new AbortController();
  const transport = new EvaluateTransport((expression) => {
    const sent = decode(Buffer.from(/exchange\("(.*)"\)$/.exec(expression)?.[1] ?? "", "base64"));
    trips.push(sent.map(({ method }) => method));
    stop.abort();
    const replies = sent.map(({ id, method }) => encodeFrame({ v: 1, id, result: method }));
    return Promise.resolve(Buffer.concat(replies).toString("base64"));
  });
  const channel = new Channel(transport);
  await assert.rejects(channel.request("panel", { frame: 1 }, stop.signal), { code: "cancelled" });
  await new Promise((resolve) => setImmediate(resolve));
  assert.deepEqual(trips, [["panel"]]);
  await channel.request("status", {});
  assert.deepEqual(trips, [["panel"], ["cancel", "status"]]);
});

test("a failed evaluate ends the requests that it carried", async () => {
  const channel = new Channel(new EvaluateTransport(() => Promise.reject(new Error("Gone."))));
  await assert.rejects(channel.request("status", {}), { code: "disconnected", message: /Gone/ });
});
