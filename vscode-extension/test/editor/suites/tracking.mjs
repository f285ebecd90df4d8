import { after, before, test } from "node:test";

/** What changes from one turn of a training loop to the next. */
export function tracking(editor) {
  const { panel } = editor;
  const resume = () => editor.command("workbench.action.debug.continue");

  before(async () => {
    await editor.debug("finetune.py");
    await panel.grow();
    await panel.shows(/model +Net/);
  });

  after(() => editor.command("torchloupe.dismissAll"));

  test("changes: the parameters that a step left as they were", async () => {
    await editor.palette("Track Changes Between Stops");
    await panel.shows(/starts here/);
    await resume();
    await panel.takeAnswer(/model\.adapter\.weight/);
  });

  test("each module shows its gradient norm", async () => {
    await panel.expand("Modules", "model");
    await panel.shows(/adapter .*grad norm 0\b(?!\.)/, /head .*grad norm 0\.\d/);
    await panel.collapse("Modules", "model");
  });

  test("memory: the holder that grows", async () => {
    await editor.palette("Show Memory");
    await panel.shows(/parameters/i, /kept/);
    await resume();
    await panel.takeAnswer(/kept .*\+1(\.0\d*)? M/);
  });
}
