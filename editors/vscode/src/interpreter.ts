// The interpreter that is chosen in the Python extension. The server reads its packages, and never runs it.

import * as vscode from "vscode";

/** The part of that extension's API that is used here. */
interface Environments {
  getActiveEnvironmentPath(): { path: string };
  onDidChangeActiveEnvironmentPath: vscode.Event<unknown>;
}

export class Interpreter implements vscode.Disposable {
  private environments: Environments | undefined;
  private listener: vscode.Disposable | undefined;

  /** The server starts without waiting for the other extension, so the first path counts as a change too. */
  constructor(changed: () => void) {
    const python = vscode.extensions.getExtension<{ environments: Environments }>("ms-python.python");
    void python?.activate().then(({ environments }) => {
      this.environments = environments;
      this.listener = environments.onDidChangeActiveEnvironmentPath(changed);
      changed();
    });
  }

  /** In a workspace that is not trusted, its settings may have chosen it. */
  path(): string | undefined {
    return vscode.workspace.isTrusted ? this.environments?.getActiveEnvironmentPath().path : undefined;
  }

  dispose(): void {
    this.listener?.dispose();
  }
}
