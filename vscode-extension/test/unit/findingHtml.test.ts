import assert from "node:assert/strict";
import { test } from "node:test";
import { findingHtml } from "../../src/findings/findingHtml";
import type { Outline, Related } from "../../src/protocol";

test("the program's text stays text in an explanation, and spans count bytes", () => {
  const text = `"><img src=x>`;
  const source = { file: text, line: 1 };
  const row: Outline = { kind: "value", label: text, detail: text, source, data: {}, children: [] };
  const related: Related[] = [{ ...source, label: text, span: [1, 5, 1, 9] }];
  const html = findingHtml(
    { ...row, data: { fix: text, related }, children: [row, { ...row, children: [row] }] },
    { href: () => text, line: () => `é = f(x) # ${text}` },
  );
  assert.doesNotMatch(html, /<img/);
  assert.match(html, /é = <mark>f\(x\)<\/mark> #/);
});
