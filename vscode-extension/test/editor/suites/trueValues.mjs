import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Picture } from "../picture.mjs";
import { until } from "../until.mjs";

const PURPLE = [112, 66, 168];

/** The viewer's numbers are exact, and its colours mean the same wherever one looks. */
export function trueValues(editor) {
  const view = async (name) => {
    await editor.command("torchloupe.viewTensor", name);
    return Picture.find(editor, name);
  };

  before(async () => {
    await editor.debug("viewer_values.py");
    await editor.panel.shows(/image +f32/);
  });
  after(() => editor.command("workbench.action.closeAllGroups"));

  test("a value that is pointed at or listed is exact", async () => {
    await (await view("stamps")).shows(/\[0, 0\] = 1152921504606846977/);
    const picture = await view("near_one");
    await picture.shows(/\[0, 0\] = 1\.0000001\b/);
    await picture.press("Table");
    await picture.shows(/1\.0000001\s+0\.99999994/);
  });

  test("a sentinel is marked, and the range can be chosen", async () => {
    const picture = await view("scores");
    await picture.paints(PURPLE);
    await picture.shows(/below -\d/);
    assert.ok((await picture.colours()).length > 100);
    await picture.frame.getByLabel("Highest value").fill("0.5");
    await picture.frame.getByLabel("Highest value").press("Enter");
    await picture.shows(/above 0\.5/);
  });

  test("three masks are classes, with a legend", async () => {
    const picture = await view("labels");
    await until(async () => {
      const keys = await picture.frame
        .locator(".legend .swatch")
        .evaluateAll((all) =>
          all.map((swatch) => [swatch.parentElement.textContent, swatch.style.background]),
        );
      assert.deepEqual(
        keys.map(([label]) => label),
        ["0", "1", "2", "3", "4", "255"],
      );
      assert.equal(new Set(keys.map(([, colour]) => colour)).size, 6);
    });
  });

  test("pointing, zooming and one channel leave the colours and the size", async () => {
    const picture = await view("image");
    const GREY = [128, 128, 128];
    await picture.paints(GREY);
    const size = await picture.canvas.boundingBox();
    await picture.canvas.hover({ position: { x: 100, y: size.width / 2 } });
    for (let times = 0; times < 3; times++) await picture.press("Zoom in");
    await picture.slice("[1]");
    await picture.shows(/this slice/, /\[1, \d+, \d+\] = 0\.5$/m);
    await picture.paints(GREY);
    assert.deepEqual(await picture.canvas.boundingBox(), size);
  });
}
