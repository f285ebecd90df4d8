import assert from "node:assert/strict";
import { test } from "node:test";
import { linesAboveInCell, linesAboveInScript } from "../../src/debug/cellText";
import { isCell, placeText, readMappings, toLocalPath } from "../../src/debug/pathMappings";
import { findIds } from "../../src/ids";
import { defaultExpression } from "../../src/language/defaultExpression";
import { withoutIcons, withoutLinks } from "../../src/plainText";

test("the default expression is VS Code's own", () => {
  const cases: [string, string | undefined][] = [
    ["a.‸b.c", "a"],
    ["a.b‸.c", "a.b"],
    ["‸a.b.c", "a"],
    ["f(x, y.z‸)", "y.z"],
    ["f‸(x)", "f"],
    ["xs[0].‸shape", ".shape"],
    ["a*b‸", "a*b"],
    ["a-‸b", "b"],
    ["p->‸q", "p->q"],
    ["p-‸>q", "p"],
    ["...‸rest", "rest"],
    ["..‸.", "..."],
    ["if don‸e:", "done"],
    ["if done:‸", "done"],
    ['d["k‸ey"]', '"key'],
    ["grö‸ße.x", "größe"],
    ["a *‸ b", "*"],
    ["a +‸ b", undefined],
    ["‸", undefined],
  ];
  for (const [marked, expected] of cases) {
    const line = marked.replace("‸", "");
    const span = defaultExpression(line, marked.indexOf("‸"));
    assert.equal(span && line.slice(span.start, span.end), expected, marked);
  }
});

test("ids are found in decimal and hex, but not in floats, words or small numbers", () => {
  const line = "140213456789120: <A at 0x7F86a1b2c3d0>, 0.123456789 123456789.5 v123456789 1234";
  assert.deepEqual(findIds(line), [
    { start: 0, text: "140213456789120" },
    { start: 23, text: "0x7F86a1b2c3d0" },
  ]);
  assert.equal(findIds("It is 94123456789012.").length, 1);
});

test("the program's text is never an icon or a link", () => {
  assert.equal(withoutIcons("$(bug) $(sync~spin) $5"), "\\$(bug) \\$(sync~spin) $5");
  assert.doesNotMatch(withoutLinks("[a](command:x) [b](https://example.invalid)"), /\]\(/);
});

test("a place is its file's name, or a cell", () => {
  const places = ["C:\\app\\net.py", "/tmp/ipykernel_41/1176648269.py", "/runs/12/3.py"];
  const texts = places.map((file) => placeText({ file, line: 5 }));
  assert.deepEqual(texts, ["net.py:5", "cell:5", "3.py:5"]);
});

test("a cell is found in its document, whatever the line ends and the blank lines", () => {
  assert.equal(linesAboveInCell("\nx = 1\n", "\r\n  \r\nx = 1"), 2);
  assert.equal(linesAboveInCell("x = 1", "x = 1\ny = 2"), undefined);
  const script = "import os\r\n# %%\r\nstep()\r\n\r\n# %%\r\nstep()\r\n";
  assert.equal(linesAboveInScript("# %%\nstep()\n", script, 0), 1);
  assert.equal(linesAboveInScript("# %%\nstep()\n", script, 5), 4);
  assert.equal(linesAboveInScript("breakpoint()\n# %%\nstep()\n", script, 5), 3);
  assert.equal(linesAboveInScript("# %%\nstep(2)\n", script, 0), undefined);
  assert.equal(isCell("<ipython-input-2-9c0d34ab4dab>"), true);
});

test("paths follow pathMappings", () => {
  const mappings = readMappings([
    { localRoot: "/home/me/app/", remoteRoot: "/srv/app/" },
    { localRoot: "/home/me/win", remoteRoot: "C:\\Code" },
    { localRoot: "/home/me/here", remoteRoot: "." },
    { localRoot: "/incomplete" },
    null,
  ]);
  const cases = [
    ["/srv/app/net/a.py", "/home/me/app/net/a.py"],
    ["/srv/application/a.py", "/srv/application/a.py"],
    ["c:\\code\\Net\\a.py", "/home/me/win/Net/a.py"],
    ["/run/job/a.py", "/home/me/here/a.py"],
  ] as const;
  for (const [file, local] of cases) assert.equal(toLocalPath(file, mappings, "/run/job"), local);
  assert.deepEqual(readMappings(undefined), []);
});
