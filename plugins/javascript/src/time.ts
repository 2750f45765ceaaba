// Node's timers fire at once when set to longer.
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** For a timer. */
export const milliseconds = (seconds: number) => Math.min(Math.ceil(seconds * 1000), MAX_TIMEOUT_MS);

/** A clock that is never set back. */
export const seconds = () => performance.now() / 1000;
