// Connects the commands to the server.

import * as vscode from "vscode";
import * as commands from "./commands";
import { warn } from "./messages";
import { Server } from "./server";
import { Target } from "./target";
import { Views } from "./views";

let running: Server | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const server = (running = new Server(context));
  const views = new Views(context);
  const atCursor = (name: string, run: (target: Target, views: Views, argument?: string) => Promise<void>) =>
    vscode.commands.registerCommand(name, async (argument: unknown) => {
      try {
        await run(Target.atCursor(server.client()), views, typeof argument === "string" ? argument : undefined);
      } catch (error) {
        warn(error);
      }
    });
  context.subscriptions.push(
    atCursor("tvmscript.applyPass", commands.applyPass),
    atCursor("tvmscript.stepPipeline", commands.stepPipeline),
    atCursor("tvmscript.applySchedule", commands.applySchedule),
    atCursor("tvmscript.exportSchedule", commands.exportSchedule),
    atCursor("tvmscript.compareResults", commands.compareRuns),
    atCursor("tvmscript.showInferred", commands.showInferred),
    atCursor("tvmscript.whyNot", commands.explainRefusals),
    vscode.commands.registerCommand("tvmscript.restart", () => server.restart()),
    vscode.commands.registerCommand("tvmscript.showLog", () => {
      server.log.show();
    }),
    vscode.workspace.onDidChangeConfiguration(async (change) => {
      if (change.affectsConfiguration("tvmscript.path") || change.affectsConfiguration("tvmscript.logLevel")) {
        await server.restart();
      } else if (change.affectsConfiguration("tvmscript")) {
        await server.sendSettings();
      }
    }),
  );
  await server.restart();
}

export async function deactivate(): Promise<void> {
  await running?.stop();
}
