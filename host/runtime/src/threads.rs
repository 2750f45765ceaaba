//! The threads that statements run on.

use std::future::{Future, pending};

use lakewarden_policies::{Error, ErrorClass, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// Address space, not memory. The deepest statement within the limits needs a fraction of it.
const STACK_BYTES: usize = 512 << 20;

pub struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    pub fn start(adjust: impl FnOnce(&mut Builder) -> &mut Builder) -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime = adjust(builder.enable_all().thread_name("lakewarden").thread_stack_size(STACK_BYTES)).build();
        let runtime = runtime
            .map_err(|error| ErrorClass::InternalError.error(format_args!("No threads could be started: {error}")))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        Task(self.handle.spawn(work))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A plain drop waits for tasks, and panics inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Work on the engine's threads. Dropping it cancels the work.
pub struct Task<T>(JoinHandle<T>);

impl<T> Task<T> {
    /// As if the work had run here: its panic goes on in the caller.
    pub async fn output(mut self) -> T {
        match (&mut self.0).await.map_err(|error| error.try_into_panic()) {
            Ok(output) => output,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The threads are stopping.
            Err(Err(_)) => pending().await,
        }
    }
}

impl<T> Task<Result<T>> {
    pub async fn finish(mut self) -> Result<T> {
        (&mut self.0).await.unwrap_or_else(|_| Err(Error::crashed()))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
