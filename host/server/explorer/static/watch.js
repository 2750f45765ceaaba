// The answers that the open page was drawn from, so that it can be drawn again once they are out of date.

import { messageOf } from "./states.js";

/** @type {(() => Promise<boolean>)[]} */
let checks = [];

/**
 * Only for what reads no rows, since it is asked again without a click.
 * @template Answer
 * @param {() => Promise<Answer>} ask
 * @param {(answer: Answer) => unknown} gist What is compared, where equal answers can be spelt differently.
 */
export function watch(ask, gist = (answer) => answer) {
  /** @param {Promise<Answer>} answer */
  const asText = (answer) => answer.then((value) => JSON.stringify(gist(value)), messageOf);
  const answer = ask();
  const first = asText(answer);
  checks.push(async () => (await first) !== (await asText(ask())));
  return answer;
}

export function forgetAnswers() {
  checks = [];
}

/** False if another page was opened meanwhile. */
export async function isOutOfDate() {
  const asked = checks;
  const changes = await Promise.all(asked.map((check) => check()));
  return asked === checks && changes.includes(true);
}
