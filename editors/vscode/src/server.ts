// Runs the language server, and shows its state.

import * as vscode from "vscode";
import {
  LanguageClient,
  type LanguageClientOptions,
  ShowMessageNotification,
  State,
  type StaticFeature,
} from "vscode-languageclient/node";
import { Interpreter } from "./interpreter";
import { showingRefusals, warn } from "./messages";

const LANGUAGES = ["python", "relay"];
const DOCUMENTS = ["file", "untitled", "vscode-notebook-cell"].flatMap((scheme) =>
  LANGUAGES.map((language) => ({ scheme, language })),
);
const SETTINGS_FILES = "**/{tvmscript.toml,pyproject.toml,requirements.txt}";

/** Tells the server which of the extension's commands a code action may carry. */
const announcingCommands: StaticFeature = {
  fillClientCapabilities: (capabilities) => {
    capabilities.experimental = { commands: ["tvmscript.applySchedule"] };
  },
  initialize: () => undefined,
  getState: () => ({ kind: "static" }),
  clear: () => undefined,
};

export class Server {
  readonly log = vscode.window.createOutputChannel("TVMScript", { log: true });
  private readonly status = vscode.window.createStatusBarItem("tvmscript.status", vscode.StatusBarAlignment.Right);
  private readonly settingsFiles = vscode.workspace.createFileSystemWatcher(SETTINGS_FILES);
  private readonly interpreter = new Interpreter(() => void this.sendSettings());
  private current: LanguageClient | undefined;
  /** Restarts queue here, so that two servers never run at once. */
  private restarted = Promise.resolve();

  constructor(private readonly context: vscode.ExtensionContext) {
    this.status.name = "TVMScript";
    this.status.command = "tvmscript.showLog";
    const showBesideCode = (editor: vscode.TextEditor | undefined): void => {
      this.status[LANGUAGES.includes(editor?.document.languageId ?? "") ? "show" : "hide"]();
    };
    showBesideCode(vscode.window.activeTextEditor);
    const switched = vscode.window.onDidChangeActiveTextEditor(showBesideCode);
    context.subscriptions.push(this.log, this.status, this.settingsFiles, this.interpreter, switched);
  }

  client(): LanguageClient {
    if (!this.current?.isRunning()) {
      throw new Error('the server is not running; see "TVMScript: Show Log"');
    }
    return this.current;
  }

  restart(): Promise<void> {
    return (this.restarted = this.restarted.then(() => this.stop().then(() => this.start())));
  }

  async sendSettings(): Promise<void> {
    await this.restarted;
    if (this.current?.isRunning()) {
      const settings = { tvmscript: this.overrides() };
      await this.current.sendNotification("workspace/didChangeConfiguration", { settings });
    }
  }

  async stop(): Promise<void> {
    const client = this.current;
    this.current = undefined;
    if (client?.isRunning()) {
      await client.dispose().catch((error: unknown) => {
        this.log.warn(`The server did not stop cleanly: ${String(error)}`);
      });
    }
  }

  /** The editor's settings, under the keys of the settings file. */
  private overrides(): Record<string, string | boolean | undefined> {
    const settings = vscode.workspace.getConfiguration("tvmscript");
    return {
      "tvm-version": settings.get<string>("tvmVersion") || undefined,
      "memory-hints": settings.get<boolean>("memoryHints") || undefined,
      interpreter: this.interpreter.path(),
    };
  }

  private async start(): Promise<void> {
    const settings = vscode.workspace.getConfiguration("tvmscript");
    const bundled = this.context.asAbsolutePath(process.platform === "win32" ? "dist/tvmscript.exe" : "dist/tvmscript");
    const command = settings.get<string>("path") || bundled;
    const env = { ...process.env, TVMSCRIPT_LOG: settings.get<string>("logLevel") };
    const options: LanguageClientOptions = {
      documentSelector: DOCUMENTS,
      outputChannel: this.log,
      initializationOptions: () => this.overrides(),
      synchronize: { fileEvents: this.settingsFiles },
      middleware: showingRefusals,
    };
    const program = { command, args: ["server"], options: { env } };
    const client = new LanguageClient("tvmscript", "TVMScript", program, options);
    client.registerFeature(announcingCommands);
    client.onDidChangeState(({ newState }) => {
      this.showState(newState, command);
    });
    // A bad settings file is reported for each open document, and VS Code hides such a burst altogether.
    const shown = new Set<string>();
    client.onNotification(ShowMessageNotification.type, ({ message }) => {
      if (!shown.has(message)) {
        shown.add(message);
        warn(message);
      }
    });
    this.current = client;
    this.log.info(`Starting ${command}`);
    try {
      await client.start();
    } catch {
      // The client has already told the user why.
      this.showState(State.Stopped, command);
    }
  }

  private showState(state: State, command: string): void {
    const [icon, word] =
      state === State.Running
        ? ["check", "running"]
        : state === State.Starting
          ? ["loading~spin", "starting"]
          : ["error", "stopped"];
    this.status.text = `$(${icon}) TVMScript`;
    this.status.tooltip = `${command} is ${word}`;
  }
}
