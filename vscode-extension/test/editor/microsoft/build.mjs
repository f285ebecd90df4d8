// Builds Microsoft's extensions from source, far enough to debug with. They have no webviews.

import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { buildSync } from "esbuild";
import { python } from "../../../scripts/paths.mjs";
import { CACHE } from "../tools.mjs";

const EXTENSIONS = [
  {
    id: "ms-python.debugpy",
    repository: "vscode-python-debugger",
    commit: "accf683616bc7fd89734a252214922a086caae41",
    entry: ["./src/extension/extension"],
    main: "dist/extension.js",
    prepare: bundleDebugpy,
  },
  {
    id: "ms-python.python",
    repository: "vscode-python",
    commit: "757def8f844b2241f041c1d74435740fa621a8c5",
    entry: ["reflect-metadata", "./src/client/extension"],
    main: "out/client/extension.js",
  },
  {
    id: "ms-toolsai.jupyter",
    repository: "vscode-jupyter",
    commit: "3d24702e0e3a7258a163979a9c8b2585e9f43674",
    entry: ["reflect-metadata", "./src/extension.node"],
    main: "dist/extension.node.js",
    prepare: completeJupyter,
    // ZeroMQ finds its binary beside its own files.
    packages: "external",
  },
];

const NPM_FLAGS = ["--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
const UNNEEDED = [":(exclude)src/test", ":(exclude)*.gif"];
const OPTIONAL_NATIVE = ["@vscode/windows-process-tree", "applicationinsights-native-metrics"];

/** Each extension as `{ id, directory }`. Those that the cache lacks are built first. */
export function buildMicrosoftExtensions() {
  return EXTENSIONS.map((extension) => {
    const { id, commit, main } = extension;
    const directory = join(CACHE, "microsoft", `${id}-${commit.slice(0, 7)}`);
    // The bundle is written last, so a build that was cut short starts again.
    if (!fs.existsSync(join(directory, main))) build(extension, directory);
    return { id, directory };
  });
}

function build(extension, directory) {
  const { id, entry, main, prepare, packages } = extension;
  console.log(`Building ${id} in ${directory}`);
  fs.rmSync(directory, { recursive: true, force: true });
  fs.mkdirSync(directory, { recursive: true });
  unpack(extension, directory);
  run(directory, "npm", "ci", ...NPM_FLAGS);
  prepare?.(directory);
  rewriteManifest(directory, main);
  const contents = entry.map((name) => `module.exports = require("${name}");`).join("\n");
  buildSync({
    stdin: { contents, resolveDir: directory },
    absWorkingDir: directory,
    outfile: main,
    bundle: true,
    platform: "node",
    mainFields: ["module", "main"],
    external: ["vscode", ...OPTIONAL_NATIVE],
    packages,
    logLevel: "error",
  });
}

function unpack({ repository, commit }, directory) {
  const archive = join(directory, "source.tar");
  const source = givenSource(repository, commit) ?? fetchSource(repository, commit, directory);
  run(source, "git", "archive", "--output", archive, commit, ".", ...UNNEEDED);
  run(directory, "tar", "-xf", archive);
  fs.rmSync(archive);
}

/** A checkout is only read, and need not be at the commit. */
function givenSource(repository, commit) {
  const given = process.env.MICROSOFT_SOURCES?.split(delimiter).filter(Boolean) ?? [];
  const holdsCommit = (path) => !spawnSync("git", ["-C", path, "cat-file", "-e", commit]).status;
  const source = given.find(holdsCommit);
  if (given.length > 0 && !source)
    throw new Error(`No directory of MICROSOFT_SOURCES holds ${commit} of ${repository}.`);
  return source;
}

function fetchSource(repository, commit, directory) {
  const address = `https://github.com/microsoft/${repository}`;
  run(directory, "git", "init", "--quiet");
  run(directory, "git", "fetch", "--quiet", "--depth=1", address, commit);
  return directory;
}

function rewriteManifest(directory, main) {
  const path = join(directory, "package.json");
  const manifest = JSON.parse(fs.readFileSync(path, "utf8"));
  const version = manifest.version.replace(/-.*/, "");
  fs.writeFileSync(path, JSON.stringify({ ...manifest, version, main, extensionPack: [] }));
}

function bundleDebugpy(directory) {
  const flags = ["--quiet", "--no-deps", "--target", "bundled/libs"];
  run(directory, python, "-m", "pip", "install", ...flags, "debugpy==1.8.21", "packaging");
}

function completeJupyter(directory) {
  // Its code imports these, but lists them only for development.
  const names = ["ansi-regex@5.0.1", "dedent@0.7.0"];
  const extras = join(directory, "dist");
  fs.mkdirSync(extras);
  run(directory, "npm", "install", "--prefix", extras, ...NPM_FLAGS, ...names);
  stub(directory, "vscode-jupyter-release-version", "");
  // Its install script patches packages, which is needed, and downloads binaries, which is not.
  stub(directory, "@vscode/zeromq", "exports.downloadZMQ = async () => {};");
  stub(directory, "colors/safe", "exports.green = exports.blue = exports.red = String;");
  run(directory, process.execPath, "build/ci/postInstall.js");
}

function stub(directory, name, code) {
  const path = join(directory, "node_modules", name, "index.js");
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, code);
}

function run(cwd, command, ...args) {
  execFileSync(command, args, { cwd, stdio: ["ignore", "ignore", "inherit"] });
}
