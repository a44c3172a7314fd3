// The commands for the definition at the cursor. Each asks for its argument, unless a key binding gives it.

import * as vscode from "vscode";
import { inform } from "./messages";
import type { Preview, Target } from "./target";
import type { Views } from "./views";

export async function applyPass(target: Target, views: Views, given?: string): Promise<void> {
  const call = given ?? (await askForPass(target));
  if (call !== undefined) {
    await review(target, views, await target.preview("Pass", call));
  }
}

/** Each pass that changes something is previewed, and becomes an undo step. Discarding one ends the pipeline. */
export async function stepPipeline(start: Target, views: Views, given?: string): Promise<void> {
  const items = (await start.pipelines()).map(({ name, passes }) => ({ label: name, detail: passes.join(", "), passes }));
  const picked =
    items.find(({ label }) => label === given) ??
    (await vscode.window.showQuickPick(items, { title: "Step Through Pipeline" }));
  let target = start;
  for (const [index, call] of (picked?.passes ?? []).entries()) {
    const preview = await target.preview("Pass", call);
    const title = `Apply ${call}, pass ${String(index + 1)} of ${String(picked?.passes.length)}?`;
    if (preview !== null) {
      if (!(await review(target, views, preview, title))) {
        return;
      }
      target = target.after(preview);
    }
  }
  if (picked !== undefined) {
    inform(`the pipeline ${picked.label} is finished`);
  }
}

export async function applySchedule(target: Target, views: Views, given?: string): Promise<void> {
  const script = given === undefined ? await askForSchedule() : await filledIn(given);
  if (script !== undefined) {
    await review(target, views, await target.preview("Schedule", script));
  }
}

export async function exportSchedule(target: Target): Promise<void> {
  const content = await target.schedule();
  const document = await vscode.workspace.openTextDocument({ language: "python", content });
  await vscode.window.showTextDocument(document, { viewColumn: vscode.ViewColumn.Beside });
}

export async function showInferred(target: Target, views: Views): Promise<void> {
  await views.showBeside("inferred.py", await target.inferred());
}

export async function compareRuns(target: Target, _views: Views, given?: string): Promise<void> {
  const prompt = "The name of another definition in this file, or nothing for the file as it is saved";
  const definition = given ?? (await vscode.window.showInputBox({ title: "Compare Results", prompt }));
  if (definition === undefined) {
    return;
  }
  const saved = async () => new TextDecoder().decode(await vscode.workspace.fs.readFile(target.document.uri));
  const other = definition === "" ? { text: await saved() } : { definition };
  const progress = { location: vscode.ProgressLocation.Notification, title: "TVMScript: running", cancellable: true };
  await vscode.window.withProgress(progress, async (_, token) => {
    try {
      inform(await target.compareRuns(other, token));
    } catch (error) {
      if (!token.isCancellationRequested) {
        throw error;
      }
    }
  });
}

/** VS Code's own menus hide a refused action, or its reason. */
export async function explainRefusals(target: Target, views: Views): Promise<void> {
  const refusals = (await target.actions()).flatMap(({ title, disabled }) =>
    disabled ? [`${title}\n${wrapped(disabled.reason)}`] : [],
  );
  if (refusals.length === 0) {
    void vscode.window.showInformationMessage("TVMScript: no action is refused at the cursor");
    return;
  }
  await views.showBeside("refused.txt", refusals.join("\n"));
}

function wrapped(reason: string): string {
  return reason.replace(/(\S.{0,49}|\S+)(?:\s+|$)/g, "  $1\n");
}

async function askForPass(target: Target): Promise<string | undefined> {
  const items = (await target.passes()).map(({ name, doc, effect }) => ({
    label: name,
    description: effect ?? undefined,
    detail: doc,
  }));
  const picked = await vscode.window.showQuickPick(items, { title: "Apply Pass", matchOnDetail: true });
  if (picked === undefined) {
    return undefined;
  }
  const inParentheses = picked.label.length + 1;
  return vscode.window.showInputBox({
    title: "Apply Pass",
    prompt: "Add arguments, if any, as in Python",
    value: `${picked.label}()`,
    valueSelection: [inParentheses, inParentheses],
  });
}

async function askForSchedule(): Promise<string | undefined> {
  const [typed, fromFile] = ["Type the calls", "Choose a script file"];
  const choice = await vscode.window.showQuickPick([typed, fromFile], { title: "Apply Schedule" });
  if (choice === typed) {
    return vscode.window.showInputBox({
      title: "Apply Schedule",
      prompt: "Calls on `sch`, separated by semicolons",
      placeHolder: 'i, j = sch.get_loops("C"); sch.reorder(j, i)',
      ignoreFocusOut: true,
    });
  }
  const [file] = (choice && (await vscode.window.showOpenDialog({ filters: { Python: ["py"] } }))) || [];
  return file && (await vscode.workspace.openTextDocument(file)).getText();
}

/** Asks for each `<placeholder>` that a code action has left in a script. */
async function filledIn(script: string): Promise<string | undefined> {
  let filled = script;
  for (const [placeholder, name] of script.matchAll(/(?<=[[("]|, )<([a-z][a-z ]*)>/g)) {
    const answer = await vscode.window.showInputBox({ title: name, prompt: filled, ignoreFocusOut: true });
    if (!answer) {
      return undefined;
    }
    filled = filled.replace(placeholder, () => answer);
  }
  return filled;
}

/** Returns whether the change was applied. */
async function review(
  target: Target,
  views: Views,
  preview: Preview | null,
  title = "Apply this change?",
): Promise<boolean> {
  if (preview === null) {
    void vscode.window.showInformationMessage("TVMScript: nothing to change");
    return false;
  }
  const choice = await views.whileComparing("TVMScript Preview", target.document.getText(), preview.text, () =>
    vscode.window.showQuickPick(["Apply", "Discard"], { title, ignoreFocusOut: true }),
  );
  if (choice === "Apply") {
    await target.apply(preview);
  }
  return choice === "Apply";
}
