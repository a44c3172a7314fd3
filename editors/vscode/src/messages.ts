// Notifications that may quote the user's text.

import * as vscode from "vscode";
import { type Middleware, ResponseError } from "vscode-languageclient/node";

/** A notification would turn `[text](command:...)` into a link; a zero-width space prevents that. */
function plain(message: string): string {
  return `TVMScript: ${message.replaceAll("](", "]\u200b(")}`;
}

export function inform(message: string): void {
  void vscode.window.showInformationMessage(plain(message));
}

export function warn(problem: unknown): void {
  void vscode.window.showWarningMessage(plain(problem instanceof Error ? problem.message : String(problem)));
}

/** VS Code only logs why a chosen action has no edit. */
export const showingRefusals: Middleware = {
  async resolveCodeAction(action, token, next) {
    try {
      return await next(action, token);
    } catch (error) {
      if (error instanceof ResponseError) {
        warn(error);
      }
      throw error;
    }
  },
};
