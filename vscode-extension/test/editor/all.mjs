// The editor tests. They share one editor, and each suite runs one program in it.
// Arguments name the suites to run. Without any, all but those of FULL run; `full` runs those,
// and `all` runs both. variants.mjs says what else they can run against.

import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { after, afterEach, before, describe, test } from "node:test";
import { extension } from "../../scripts/paths.mjs";
import { launchEditor } from "./launch.mjs";
import { assorted } from "./suites/assorted.mjs";
import { commands } from "./suites/commands.mjs";
import { comparing } from "./suites/comparing.mjs";
import { coreCases } from "./suites/coreCases.mjs";
import { crash } from "./suites/crash.mjs";
import { defaultLayout } from "./suites/defaultLayout.mjs";
import { distilgpt2 } from "./suites/distilgpt2.mjs";
import { findings } from "./suites/findings.mjs";
import { firstRun } from "./suites/firstRun.mjs";
import { lateLoading } from "./suites/lateLoading.mjs";
import { notebook } from "./suites/notebook.mjs";
import { pictures } from "./suites/pictures.mjs";
import { ranks } from "./suites/ranks.mjs";
import { remote } from "./suites/remote.mjs";
import { stopping } from "./suites/stopping.mjs";
import { tracking } from "./suites/tracking.mjs";
import { trueValues } from "./suites/trueValues.mjs";
import { workers } from "./suites/workers.mjs";
import { findTools } from "./tools.mjs";

const SUITES = {
  firstRun,
  defaultLayout,
  commands,
  coreCases,
  findings,
  crash,
  assorted,
  pictures,
  trueValues,
  stopping,
  comparing,
  tracking,
  notebook,
  ranks,
  remote,
  workers,
  distilgpt2,
  lateLoading,
};

/** CI has no time for these. */
const FULL = [
  "coreCases",
  "comparing",
  "assorted",
  "tracking",
  "notebook",
  "ranks",
  "remote",
  "workers",
  "distilgpt2",
  "lateLoading",
];

const LAPTOP = { width: 1440, height: 900 };
/** For the suites that read more rows than a laptop shows at once. */
const ROOMY = { width: 1900, height: 1700 };
const GROUPS = { full: FULL, all: Object.keys(SUITES) };
const named = process.argv.slice(2).flatMap((name) => GROUPS[name] ?? [name]);
const unknown = named.find((name) => !(name in SUITES));
if (unknown) throw new Error(`No suite ${unknown}. There are ${Object.keys(SUITES).join(", ")}.`);
const isChosen = (name) => (named.length > 0 ? named.includes(name) : !FULL.includes(name));

const tools = findTools();
if (tools.missing && process.env.CI === "true") throw new Error(tools.missing);
if (tools.missing) {
  test("editor tests", { skip: tools.missing }, () => {});
} else {
  const editor = await launchEditor(tools, { viewport: LAPTOP });
  describe("in real VS Code", () => {
    after(() => editor.close());
    afterEach((t) => t.passed || keepPicture(editor, t.name));
    for (const [name, suite] of Object.entries(SUITES)) {
      if (isChosen(name)) {
        const needsLinux = suite === remote || suite === ranks;
        const skip = needsLinux && process.platform !== "linux" && "it needs Linux";
        describe(name, { skip }, () => {
          const viewport = suite === firstRun || suite === defaultLayout ? LAPTOP : ROOMY;
          before(() => editor.page.setViewportSize(viewport));
          suite(editor);
        });
      }
    }
  });
}

async function keepPicture(editor, name) {
  const directory = join(extension, "out", "failures");
  mkdirSync(directory, { recursive: true });
  await editor.page.screenshot({ path: join(directory, `${name.replace(/\W+/g, "-")}.png`) });
}
