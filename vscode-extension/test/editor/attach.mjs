import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { python } from "../../scripts/paths.mjs";

/** Starts a script that waits for a debugger. Gives its process, its output, and how to attach. */
export async function startListening(editor, script, options) {
  const program = spawn(python, [join(editor.workspace, "listen.py"), script], {
    stdio: ["ignore", "pipe", "ignore"],
    ...options,
  });
  const lines = createInterface(program.stdout);
  const [port] = await once(lines, "line");
  const printed = [];
  lines.on("line", (line) => printed.push(line));
  const connect = { host: "127.0.0.1", port: Number(port) };
  return { program, printed, configuration: { request: "attach", connect } };
}
