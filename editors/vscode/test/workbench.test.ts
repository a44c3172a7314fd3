// Drives the packaged extension as a user does. Screenshots go to dist/screenshots.

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, afterEach, before, test } from "node:test";
import type { Locator, Page } from "playwright-core";
import { openWorkbench, type Workbench } from "./workbench";

const example = (name: string): string => readFileSync(join("../../examples", name), "utf8");
const [GRAPH, MATMUL] = [example("graph.py"), example("matmul.py")];

function notebook(...sources: string[]): string {
  const cells = sources.map((source) => ({ cell_type: "code", source, metadata: {}, outputs: [] }));
  return JSON.stringify({ cells, metadata: { language_info: { name: "python" } }, nbformat: 4, nbformat_minor: 2 });
}

const FILES = {
  "action.py": MATMUL,
  "cells.ipynb": notebook(
    "from tvm.script import tirx as T\nM = 8",
    "@T.prim_func\ndef f(A: T.Buffer((M,)), B: T.Buffer((8,))):\n    B[0] = A[8]",
    "%matplotlib inline\n@T.prim_func\ndef g(A: T.Buffer((M,))):\n    A[0] = T.exq(A[0])",
  ),
  "graph.py": GRAPH,
  "model.py": GRAPH.replace("w: R.Tensor((2, 2)", "w: R.Tensor((3, 2)"),
  "pipeline.py": GRAPH,
  "schedule.py": MATMUL,
  "skewed.py": MATMUL.replace(/C\[vi, vj\] \+=.*/, "C[vi + 1, vj] = C[vi, vj + 1]"),
  "stale.py": GRAPH,
  "tile.py": example("tile.py"),
  "unknown.py": "from config import slope\n" + GRAPH.replace("R.exp(x)", "R.nn.leakyrelu(x, alpha=slope())"),
};

const scratch = mkdtempSync(join(tmpdir(), "tvmscript-"));
const project = join(scratch, "project");
let workbench: Workbench | undefined;
let page: Page;

before(async () => {
  mkdirSync(project);
  for (const [name, text] of Object.entries(FILES)) {
    writeFileSync(join(project, name), text);
  }
  workbench = await openWorkbench(project, join(scratch, "data"));
  page = workbench.page;
});

afterEach(async ({ name }) => {
  await screenshot(name);
  await page.keyboard.press("Escape");
});

after(async () => {
  await workbench?.close();
  rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
});

const screenshot = (name: string): Promise<Buffer> => page.screenshot({ path: `dist/screenshots/${name}.png` });

async function see(selector: string, hasText: string): Promise<Locator> {
  const found = page.locator(selector, { hasText }).filter({ visible: true }).first();
  await found.waitFor();
  return found;
}

async function pick(label: string): Promise<void> {
  await (await see(".quick-input-list .monaco-list-row", label)).click();
}

async function run(command: string): Promise<void> {
  await page.keyboard.press("F1");
  await page.locator(".quick-input-box input").fill(`>${command}`);
  await pick(command);
}

async function open(name: keyof typeof FILES): Promise<void> {
  await page.getByRole("treeitem", { name }).dblclick();
  await see(".editor-group-container.active .tab.active", name);
  await page.locator('.statusbar-item [aria-label*="tvmscript is running"]').waitFor({ timeout: 60_000 });
}

/** Opens a file with the cursor at the start of `word`. */
async function openAt(name: keyof typeof FILES, word: string): Promise<void> {
  await open(name);
  const lines = FILES[name].slice(0, FILES[name].indexOf(word)).split("\n");
  const [line, column] = [String(lines.length), String((lines.at(-1) ?? "").length + 1)];
  await page.keyboard.press("Control+G");
  await page.locator(".quick-input-box input").fill(`:${line}:${column}`);
  await pick(`line ${line} at column ${column}`);
  await see(".statusbar-item", `Ln ${line}, Col ${column}`);
}

async function chooseAction(title: string): Promise<void> {
  await page.locator(".lightBulbWidget, .codicon-gutter-lightbulb").first().waitFor();
  await page.keyboard.press("Control+Period");
  await see(".action-widget .monaco-list-row", title);
  await screenshot(`the menu with ${title.replace(":", "")}`);
  // The menu ignores clicks until the mouse has moved, so the keyboard is more reliable.
  while ((await page.locator(".action-widget .monaco-list-row.focused", { hasText: title }).count()) === 0) {
    await page.keyboard.press("ArrowDown");
  }
  await page.keyboard.press("Enter");
}

async function previewLambdaLift(): Promise<void> {
  await run("TVMScript: Apply Pass...");
  await pick("lift layer to main_layer");
  await see(".quick-input-message", "Add arguments");
  await page.keyboard.press("Enter");
  await see(".monaco-diff-editor .view-line", "main_layer");
}

const isModified = async (name: string): Promise<boolean> =>
  (await page.locator(".tab.dirty", { hasText: name }).count()) > 0;

test("a mistake gets a squiggle and a message", async () => {
  await openAt("model.py", "R.matmul");
  await page.locator(".squiggly-error").first().waitFor({ state: "attached" });
  await run("Show or Focus Hover");
  await see(".monaco-hover", "shape-mismatch");
});

test("hover shows the inferred type", async () => {
  await openAt("graph.py", "y = R.add");
  await run("Show or Focus Hover");
  await see(".monaco-hover", 'y: R.Tensor((n, 2), dtype="float32")');
});

test("a code action rewrites the loop", async () => {
  await openAt("action.py", "j, k in");
  await chooseAction("reorder: swap j and k");
  await see(".view-line", "for i, k, j in T.grid(M, 64, 32): # rows");
});

test("an action that turns out to have no edit says why", async () => {
  await openAt("unknown.py", "unused =");
  await chooseAction("DeadCodeElimination");
  await see(".notification-toast", "cannot follow it");
});

test("a pass is previewed, and applied only when accepted", async () => {
  await openAt("graph.py", "def layer");
  await previewLambdaLift();
  await screenshot("the preview");
  await pick("Discard");
  await page.locator(".tab", { hasText: "TVMScript Preview" }).waitFor({ state: "detached" });
  assert.equal(await isModified("graph.py"), false);
  await previewLambdaLift();
  await pick("Apply");
  await see(".tab.dirty.active", "graph.py");
  await see(".view-line", "main_layer");
});

test("a pipeline is previewed pass by pass, and its result computes the same", async () => {
  await openAt("pipeline.py", "def layer");
  await run("TVMScript: Step Through Pipeline...");
  await pick("tidy");
  await see(".quick-input-title", " of 5?");
  const first = await page.locator(".quick-input-title").innerText();
  await pick("Apply");
  await page.locator(".quick-input-title:visible", { hasNotText: first }).waitFor();
  await pick("Discard");
  await see(".tab.dirty.active", "pipeline.py");
  await run("TVMScript: Compare Results...");
  await see(".quick-input-message", "another definition");
  await page.keyboard.press("Enter");
  await see(".notification-toast", "gives the same results");
});

test("a preview of an older text is not applied", async () => {
  await openAt("stale.py", "def layer");
  await previewLambdaLift();
  await page.getByRole("treeitem", { name: "stale.py" }).dblclick();
  await (await see(".view-line", "import ir")).click();
  await page.keyboard.press("Enter");
  await see(".tab.dirty", "stale.py");
  await pick("Apply");
  await see(".notification-toast", "nothing was applied");
  assert.equal(await page.locator(".view-line:visible", { hasText: "main_layer" }).count(), 0);
});

test("a schedule comes from a file or from the prompt", async () => {
  await openAt("schedule.py", "j, k in");
  await run("TVMScript: Apply Schedule...");
  await pick("Choose a script file");
  await pick("tile.py");
  await pick("Apply");
  await see(".tab.dirty.active", "schedule.py");
  await see(".view-line", "for i_0, k, i_1, j in");
  await run("TVMScript: Apply Schedule...");
  await pick("Type the calls");
  await see(".quick-input-message", "separated by semicolons");
  await page.locator(".quick-input-box input").fill('n = "[here](command:x)"; sch.get_sblock(n)');
  await page.keyboard.press("Enter");
  const refusal = await see(".notification-list-item-message", "at line 1 of the schedule");
  assert.match(await refusal.innerText(), /\(command:x\)/);
});

test("a notebook is checked as one program", async () => {
  await page.getByRole("treeitem", { name: "cells.ipynb" }).dblclick();
  await page.locator(".notebook-editor .squiggly-error").first().waitFor({ state: "attached" });
  await run("Problems: Focus on Problems View");
  await see(".markers-panel", "exq");
  await see(".markers-panel", "out-of-bounds");
  await page.locator(".notebook-editor .view-line", { hasText: /M.=.8/ }).click();
  await page.keyboard.press("End");
  await page.keyboard.type("0");
  await page.locator(".markers-panel").getByText("out-of-bounds").waitFor({ state: "detached" });
  await see(".markers-panel", "exq");
  await run("File: Revert File");
  await run("View: Toggle Panel Visibility");
});

test("the inferred definition and refusals open beside the file", async () => {
  await openAt("skewed.py", "i, j, k in");
  await run("TVMScript: Show Inferred Definition");
  await see(".view-line", "T.reads(");
  await run("View: Close Editor");
  await openAt("skewed.py", "i, j, k in");
  await run("TVMScript: Explain Refused Actions");
  await see(".view-line", "reorder: swap i and j");
  await see(".view-line", "is written at");
});

test("a changed version applies at once", async () => {
  await open("action.py");
  const squiggle = page.locator(".editor-group-container.active .editor-instance .squiggly-error").first();
  await squiggle.waitFor({ state: "detached" });
  workbench?.setMachineSettings({ "tvmscript.tvmVersion": "0.19" });
  await squiggle.waitFor();
  workbench?.setMachineSettings({});
  await squiggle.waitFor({ state: "detached" });
});

test("a message about a settings file quotes it as plain text", async () => {
  writeFileSync(join(project, "tvmscript.toml"), '"[key](command:y)" = 1');
  await run("TVMScript: Restart Server");
  const message = await see(".notification-list-item-message", "tvmscript.toml");
  assert.match(await message.innerText(), /\(command:y\)/);
  rmSync(join(project, "tvmscript.toml"));
});

test("the path setting replaces the bundled server", async () => {
  await open("tile.py");
  workbench?.setMachineSettings({ "tvmscript.path": join(scratch, "missing") });
  await page.locator('.statusbar-item [aria-label*="missing is stopped"]').waitFor();
  workbench?.setMachineSettings({});
  await page.locator('.statusbar-item [aria-label*="tvmscript is running"]').waitFor();
  await run("TVMScript: Show Log");
  await see(".output-view .view-line", "Starting");
});
