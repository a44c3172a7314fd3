// Notifications that may quote the user's text.

import * as vscode from "vscode";
import { type Middleware, ResponseError } from "vscode-languageclient/node";

export function warn(problem: unknown): void {
  const message = problem instanceof Error ? problem.message : String(problem);
  // A notification would turn `[text](command:...)` into a link; a zero-width space prevents that.
  void vscode.window.showWarningMessage(`TVMScript: ${message.replaceAll("](", "]\u200b(")}`);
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
