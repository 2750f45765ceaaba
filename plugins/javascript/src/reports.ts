// Decisions on their way to the server's audit.

import type { Decision, DecisionRequest } from "./decision.js";

/** Resolves to the reason why an allowing decision must not stand, or to nothing once its report is sent or queued. */
export type Reporter = (request: DecisionRequest, decision: Decision, time: number) => Promise<string | undefined>;

/** Sends a body, and resolves to nothing if the server took it. */
export type Post = (body: string) => Promise<{ fault: string; isRefusal: boolean } | undefined>;

const MAX_QUEUED = 10_000;
const MAX_BATCH = 1000;
const MAX_BATCH_CHARACTERS = 200_000;
/** More than any full name has. */
const MAX_FIELD = 2000;

export function reporter(post: Post): Reporter {
  const queued: string[] = [];
  let next: { reports: string[]; outcome: ReturnType<typeof flush> } | undefined;
  let previous: Promise<unknown> = Promise.resolve();

  /** Sends what is queued, and then `reports`. Gives how many of those are sent or queued. */
  async function flush(reports: string[]): Promise<{ kept: number; reason?: string }> {
    for (const report of reports) queued.push(report);
    while (queued.length > 0) {
      const batch = firstBatch(queued);
      const failure = await post(`{"decisions":[${batch.join()}]}`);
      if (failure) {
        // Earlier decisions have been acted on, so their reports stay even after a refusal.
        const room = failure.isRefusal ? Math.max(0, queued.length - reports.length) : MAX_QUEUED;
        const waiting = failure.isRefusal ? "" : `${MAX_QUEUED} reports are waiting, and `;
        const reason = `the decision cannot be reported: ${waiting}the server ${failure.fault}`;
        return { kept: reports.length - queued.splice(room).length, reason };
      }
      queued.splice(0, batch.length);
    }
    return { kept: reports.length };
  }

  return async (request, decision, time) => {
    // Decisions that are made while one request is under way share the next.
    if (!next) {
      const reports: string[] = [];
      const outcome = previous.then(() => {
        next = undefined;
        return flush(reports);
      });
      [next, previous] = [{ reports, outcome }, outcome];
    }
    const position = next.reports.push(asReport(request, decision, time)) - 1;
    const { kept, reason } = await next.outcome;
    return position < kept ? undefined : reason;
  };
}

function firstBatch(reports: string[]): string[] {
  const batch: string[] = [];
  let characters = 0;
  for (const report of reports) {
    characters += report.length;
    if (batch.length === MAX_BATCH || characters > MAX_BATCH_CHARACTERS) break;
    batch.push(report);
  }
  return batch;
}

function asReport(request: DecisionRequest, { allow, rowFilter, masks, query }: Decision, time: number): string {
  return JSON.stringify({
    principal: field(request.principal) ?? "",
    workspace: field(request.workspace),
    action: field(request.action) ?? "",
    resource: field(request.resource) ?? "",
    dialect: field(request.dialect),
    allow,
    restricted: rowFilter !== null || Object.keys(masks).length > 0 || typeof query === "string",
    time,
  });
}

/** Short and valid Unicode, so that one bad request cannot make the server refuse the reports beside it. */
function field(value: unknown): string | undefined {
  return typeof value === "string" ? value.slice(0, MAX_FIELD).replace(/\p{Surrogate}/gu, "\ufffd") : undefined;
}
