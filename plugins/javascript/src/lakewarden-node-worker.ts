// The name is long so that, beside a bundle, it cannot be one of the application's own files.

import { parentPort } from "node:worker_threads";
import { serve } from "./instances.js";

serve(parentPort as unknown as MessagePort);
