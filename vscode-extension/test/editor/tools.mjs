import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";

export const CACHE = join(homedir(), ".cache", "torchloupe");

const VERSION = "4.114.0";
const PREFIX = join(CACHE, `code-server-${VERSION}`);
const CREATE = ["create", "-y", "-p", PREFIX, "-c", "conda-forge", `code-server=${VERSION}`];

/** The editor and the browser, or under `missing` how to get the one that is not there. */
export function findTools() {
  const chromium = process.env.CHROMIUM || onPath("chromium", "chromium-browser", "google-chrome");
  if (!chromium) {
    return { missing: "No browser. Install chromium, or set CHROMIUM to its executable." };
  }
  const codeServer = process.env.CODE_SERVER || pinnedCodeServer() || onPath("code-server");
  if (!codeServer) {
    const remedy = `Run "micromamba ${CREATE.join(" ")}", or set CODE_SERVER to its executable.`;
    return { missing: `No code-server. ${remedy}` };
  }
  return { chromium, codeServer };
}

function pinnedCodeServer() {
  const executable = join(PREFIX, "bin", "code-server");
  if (!existsSync(executable) && onPath("micromamba")) {
    console.log(`Fetching code-server ${VERSION} into ${PREFIX}`);
    spawnSync("micromamba", [...CREATE, "--quiet"], { stdio: "inherit" });
  }
  return existsSync(executable) ? executable : undefined;
}

function onPath(...names) {
  const directories = (process.env.PATH ?? "").split(delimiter);
  return names.flatMap((name) => directories.map((dir) => join(dir, name))).find(existsSync);
}
