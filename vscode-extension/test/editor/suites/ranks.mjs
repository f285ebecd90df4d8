import assert from "node:assert/strict";
import { join } from "node:path";
import { before, test } from "node:test";
import { until } from "../until.mjs";

/** Two ranks under torchrun, both stopped. */
export function ranks(editor) {
  const { panel, page } = editor;
  const select = (rank) =>
    until(async () => {
      await page.keyboard.press("Escape");
      await editor.command("workbench.action.debug.selectDebugSession");
      // The picker lists sessions by the names that they began with.
      const names = await editor.host(() => [...globalThis.childSessions].map(({ name }) => name));
      const own = names.find((name) => name.startsWith(`rank ${rank} · `));
      assert.ok(own, `no rank ${rank} among ${names}`);
      await editor.quickRow(own.split(" · ")[1]).click({ timeout: 5000 });
      await until(
        async () => assert.match(await panel.text(), new RegExp(`^rank ${rank} · `)),
        5000,
      );
    });

  before(async () => {
    await editor.prepare("ranks.py");
    await editor.startDebugging({
      request: "launch",
      module: "torch.distributed.run",
      // Stores in files, because a TCP store listens on every interface.
      args: [
        ...["--nproc-per-node=2", "--local-addr=127.0.0.1", "--rdzv-backend=c10d"],
        ...["--rdzv-conf=store_type=file", `--rdzv-endpoint=${join(editor.root, "rendezvous")}`],
        ...["ranks.py", join(editor.root, "group")],
      ],
      cwd: editor.workspace,
      env: { GLOO_SOCKET_IFNAME: "lo", TORCH_DISABLE_SHARE_RDZV_TCP_STORE: "1" },
      console: "internalConsole",
    });
    await editor.stopped();
  });

  test("Compare Across Ranks flags the replica that diverged", async () => {
    await panel.choose("Compare Across Ranks", "Modules", "model");
    await panel.takeAnswer(/have diverged +1 of 2\n.*bias +diverged: rank 1 against rank 0/);
    await editor.palette("Compare Across Ranks");
    await editor.answerPrompt("Compare Across Ranks", "own");
    await panel.takeAnswer(/rank 0 +f32\[3\] +all 10.*\nrank 1 +f32\[3\] +all 11/);
  });

  test("sessions are named by rank, and the panel follows the selected one", async () => {
    for (const rank of [0, 1]) {
      await select(rank);
      await panel.shows(new RegExp(`own +f32\\[3\\] +all 1${rank}`));
    }
  });

  test("a rank that waits in an all-reduce is not waited for", async () => {
    await editor.command("workbench.action.debug.continue");
    await select(0);
    await panel.choose("Compare Across Ranks", "Tensors", "own");
    await panel.takeAnswer(/rank 1 +not compared: it is not stopped/);
  });
}
