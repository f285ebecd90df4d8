import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { python } from "../../scripts/paths.mjs";

const FIND = "from importlib.util import find_spec; print(find_spec('transformers').origin)";

/** Stops distilgpt2 in its first block, between the attention and the MLP. Gives the file. */
export async function stopInBlock(editor) {
  const transformers = execFileSync(python, ["-c", FIND], { encoding: "utf8" }).trim();
  const file = join(transformers, "..", "models", "gpt2", "modeling_gpt2.py");
  await editor.prepare(file, "feed_forward_hidden_states = self.mlp(");
  await editor.startDebugging({
    request: "launch",
    program: join(editor.workspace, "gpt.py"),
    console: "internalConsole",
    justMyCode: false,
  });
  await editor.stopped();
  return file;
}
