// The name is long so that, beside a bundle, it cannot be one of the application's own files.

import { serve } from "./instances.js";

serve(globalThis as unknown as MessagePort);
