// The place where a command was started.

import * as vscode from "vscode";
import * as lsp from "vscode-languageclient/node";

export interface Pass {
  name: string;
  doc: string;
  /** What it would do to the function at the cursor. */
  effect: string | null;
}

export interface Preview {
  edit: lsp.WorkspaceEdit;
  /** The whole document after the edit. */
  text: string;
  /** Where the definition starts then. */
  position: lsp.Position;
}

export class Target {
  private readonly version: number;

  private constructor(
    private readonly client: lsp.LanguageClient,
    readonly document: vscode.TextDocument,
    private readonly position: vscode.Position,
  ) {
    this.version = document.version;
  }

  static atCursor(client: lsp.LanguageClient): Target {
    const editor = vscode.window.activeTextEditor;
    if (editor?.document.languageId !== "python") {
      throw new Error("put the cursor in a TVMScript definition first");
    }
    return new Target(client, editor.document, editor.selection.active);
  }

  passes(): Promise<Pass[]> {
    return this.execute("tvmscript.listPasses");
  }

  pipelines(): Promise<{ name: string; passes: string[] }[]> {
    return this.execute("tvmscript.listPipelines");
  }

  /** The same definition, once a preview is applied. */
  after(preview: Preview): Target {
    return new Target(this.client, this.document, this.client.protocol2CodeConverter.asPosition(preview.position));
  }

  preview(step: "Pass" | "Schedule", source: string): Promise<Preview | null> {
    return this.execute(`tvmscript.preview${step}`, source);
  }

  /** The steps taken on the function, as Python. */
  schedule(): Promise<string> {
    return this.execute("tvmscript.printSchedule");
  }

  inferred(): Promise<string> {
    return this.execute("tvmscript.printInferred");
  }

  /** One sentence on how the results differ from those of another text of the file, or of another definition in it. */
  compareRuns(other: { text: string } | { definition: string }, token: vscode.CancellationToken): Promise<string> {
    return this.execute("tvmscript.compareRuns", other, token);
  }

  async actions(): Promise<lsp.CodeAction[]> {
    const { textDocument, position } = this.place();
    const params = { textDocument, range: { start: position, end: position }, context: { diagnostics: [] } };
    const listed = await this.client.sendRequest(lsp.CodeActionRequest.type, params);
    return (listed ?? []).filter((action): action is lsp.CodeAction => !lsp.Command.is(action));
  }

  async apply(preview: Preview): Promise<void> {
    const edit = await this.client.protocol2CodeConverter.asWorkspaceEdit(preview.edit);
    // The conversion drops the edit's version, so it is checked here.
    if (this.document.isClosed || this.document.version !== this.version) {
      throw new Error("the file has changed since the preview was made, so nothing was applied");
    }
    if (!(await vscode.workspace.applyEdit(edit))) {
      throw new Error("the editor did not accept the edit");
    }
  }

  private place(): lsp.TextDocumentPositionParams {
    return this.client.code2ProtocolConverter.asTextDocumentPositionParams(this.document, this.position);
  }

  private async execute<Result>(command: string, argument?: unknown, token?: vscode.CancellationToken): Promise<Result> {
    const { textDocument, position } = this.place();
    const rest = argument === undefined ? [] : [argument];
    const params = { command, arguments: [{ uri: textDocument.uri, version: this.version, position }, ...rest] };
    return (await this.client.sendRequest(lsp.ExecuteCommandRequest.type, params, token)) as Result;
  }
}
