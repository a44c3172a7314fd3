// Packages dist/tvmscript.vsix for this platform: npm run package -- PATH_OF_THE_SERVER

import { copyFile, rm } from "node:fs/promises";
import { resolve } from "node:path";
import { createVSIX } from "@vscode/vsce";
import { build } from "esbuild";

async function main(server: string | undefined): Promise<void> {
  if (server === undefined) {
    throw new Error("usage: npm run package -- PATH_OF_THE_SERVER");
  }
  await rm("dist", { recursive: true, force: true });
  await build({
    entryPoints: ["src/extension.ts"],
    outfile: "dist/extension.js",
    bundle: true,
    platform: "node",
    external: ["vscode"],
  });
  // npm runs scripts in the package's folder, but the path was typed elsewhere.
  const source = resolve(process.env.INIT_CWD ?? ".", server);
  await copyFile(source, process.platform === "win32" ? "dist/tvmscript.exe" : "dist/tvmscript");
  await copyFile("../../LICENSE", "LICENSE");
  await createVSIX({
    packagePath: "dist/tvmscript.vsix",
    target: `${process.platform}-${process.arch}`,
    dependencies: false,
    allowMissingRepository: true,
  });
}

main(process.argv[2]).catch((error: unknown) => {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
});
