import { createRequire } from "node:module";

// The linter is installed with the extension.
const { configs } = createRequire(new URL("../editors/vscode/", import.meta.url))("typescript-eslint");

export default configs.recommended;
