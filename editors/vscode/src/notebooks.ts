// The server sees each notebook cell alone, so a name that it misses may well be bound in another.

import type { Diagnostic } from "vscode";
import { type Middleware, vsdiag } from "vscode-languageclient/node";

function isCertain({ code }: Diagnostic): boolean {
  return (typeof code === "object" ? code.value : code) !== "undefined-name";
}

export const withoutCrossCellErrors: Middleware = {
  async provideDiagnostics(document, previousResultId, token, next) {
    const report = await next(document, previousResultId, token);
    const uri = "uri" in document ? document.uri : document;
    if (uri.scheme === "vscode-notebook-cell" && report?.kind === vsdiag.DocumentDiagnosticReportKind.full) {
      report.items = report.items.filter(isCertain);
    }
    return report;
  },
};
