// Opens a folder in a real VS Code, with the packaged extension installed. Needs code-server and chromium on PATH.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { chromium, type Page } from "playwright-core";

const SETTINGS = {
  "chat.disableAIFeatures": true,
  "editor.inlayHints.enabled": "off",
  "editor.minimap.enabled": false,
  "extensions.autoCheckUpdates": false,
  "extensions.autoUpdate": false,
  "extensions.ignoreRecommendations": true,
  "files.autoSave": "off",
  "remote.autoForwardPorts": false,
  "remote.autoForwardPortsSource": "output",
  "telemetry.telemetryLevel": "off",
  "workbench.enableExperiments": false,
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "workbench.startupEditor": "none",
};

export interface Workbench {
  page: Page;
  setMachineSettings: (settings: object) => void;
  close: () => Promise<void>;
}

function onPath(program: string): string {
  const found = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, program)).find(existsSync);
  if (found === undefined) {
    throw new Error(`${program} is not on PATH`);
  }
  return found;
}

async function address(server: ChildProcess & { stdout: NodeJS.ReadableStream }): Promise<string> {
  for await (const line of createInterface(server.stdout)) {
    const found = /listening on (http:\S+)/.exec(line)?.[1];
    if (found !== undefined) {
      return found;
    }
  }
  throw new Error("code-server ended before it listened");
}

export async function openWorkbench(folder: string, data: string): Promise<Workbench> {
  const writeSettings = (scope: string, settings: object): void => {
    mkdirSync(join(data, scope), { recursive: true });
    writeFileSync(join(data, scope, "settings.json"), JSON.stringify(settings));
  };
  writeSettings("User", SETTINGS);
  writeSettings("Machine", {});
  const program = onPath("code-server");
  // Its launcher takes the first `node` on PATH, which must be the one that it came with.
  const env = { ...process.env, EXTENSIONS_GALLERY: "{}", PATH: [dirname(program), process.env.PATH].join(delimiter) };
  const folders = [`--config=${data}/config.yaml`, `--user-data-dir=${data}`, `--extensions-dir=${data}/extensions`];
  execFileSync(program, [...folders, "--install-extension", resolve("dist/tvmscript.vsix")], { env });

  const browser = await chromium.launch({
    executablePath: onPath("chromium"),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  const disabled = ["telemetry", "update-check", "proxy", "workspace-trust"].map((name) => `--disable-${name}`);
  const server = spawn(program, [...folders, ...disabled, "--bind-addr=127.0.0.1:0", "--auth=none"], {
    env,
    detached: true,
    stdio: ["ignore", "pipe", "ignore"],
  });
  const close = async (): Promise<void> => {
    await browser.close();
    if (server.pid !== undefined && server.exitCode === null) {
      process.kill(-server.pid, "SIGKILL");
    }
  };
  try {
    const url = await address(server);
    server.stdout.resume();
    const page = await browser.newPage({ viewport: { width: 1100, height: 620 } });
    await page.goto(`${url}?folder=${folder}`, { timeout: 90_000 });
    await page.getByRole("treeitem").first().waitFor({ timeout: 90_000 });
    return { page, close, setMachineSettings: writeSettings.bind(undefined, "Machine") };
  } catch (error) {
    await close();
    throw error;
  }
}
