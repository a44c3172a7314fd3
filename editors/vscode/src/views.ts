// Read-only documents for text that the server has made.

import * as vscode from "vscode";

const SCHEME = "tvmscript";

export class Views {
  private readonly texts = new Map<string, string>();
  private created = 0;

  constructor(context: vscode.ExtensionContext) {
    context.subscriptions.push(
      vscode.workspace.registerTextDocumentContentProvider(SCHEME, {
        provideTextDocumentContent: (uri) => this.texts.get(uri.toString()),
      }),
      vscode.workspace.onDidCloseTextDocument(({ uri }) => this.texts.delete(uri.toString())),
    );
  }

  async showBeside(name: string, text: string): Promise<void> {
    await vscode.window.showTextDocument(this.create(name, text), { viewColumn: vscode.ViewColumn.Beside });
  }

  /** Shows a diff for as long as `decide` takes. */
  async whileComparing<T>(title: string, before: string, after: string, decide: () => Thenable<T>): Promise<T> {
    const [left, right] = [this.create("before.py", before), this.create("after.py", after)];
    // A preview tab would replace the user's file, if that is in one too.
    await vscode.commands.executeCommand("vscode.diff", left, right, title, { preview: false });
    try {
      return await decide();
    } finally {
      const isOurs = ({ input }: vscode.Tab): boolean =>
        input instanceof vscode.TabInputTextDiff && input.modified.toString() === right.toString();
      await vscode.window.tabGroups.close(vscode.window.tabGroups.all.flatMap(({ tabs }) => tabs).filter(isOurs));
    }
  }

  private create(name: string, text: string): vscode.Uri {
    const uri = vscode.Uri.from({ scheme: SCHEME, path: `/${name}`, query: String(this.created++) });
    this.texts.set(uri.toString(), text);
    return uri;
  }
}
