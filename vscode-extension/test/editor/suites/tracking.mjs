import { after, before, test } from "node:test";

/** What changes from one turn of a training loop to the next. */
export function tracking(editor) {
  const { panel } = editor;
  const resume = () => editor.command("workbench.action.debug.continue");

  before(async () => {
    await editor.debug("finetune.py");
    await panel.shows(/^Findings/m);
  });

  after(() => editor.command("torchloupe.dismissAll"));

  test("each module shows its gradient norm", async () => {
    await panel.expand("Modules", "model");
    await panel.shows(/stem .*grad norm 0\.\d/, /head .*grad norm 0\.\d/);
    await panel.collapse("Modules", "model");
  });

  test("changes: the parameters that a step left as they were", async () => {
    await editor.palette("Track Changes Between Stops");
    await panel.shows(/Tracking starts here/);
    await resume();
    await panel.takeAnswer(/Did not change across an optimizer step.*\nmodel\.head\.weight/);
  });

  test("memory: the holder that grows", async () => {
    await editor.palette("Show Memory");
    await panel.shows(/^ +Parameters +\d/m, /^ +seen +1\.89\d* MiB/m);
    await resume();
    await panel.takeAnswer(/^seen .*\+968 KiB/m);
  });
}
