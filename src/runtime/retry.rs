//! A call with a timeout and retries, on the arbiter's timer.

use std::time::Duration;

use crate::error::{BoxError, Error, ErrorKind, Result};

/// How [`Stream::map_async`](crate::Stream::map_async) makes its calls.
#[derive(Clone, Copy, Debug)]
pub struct AsyncCalls {
    pub(crate) concurrency: usize,
    pub(crate) is_ordered: bool,
    timeout: Duration,
    retries: u32,
    delay: Duration,
}

impl AsyncCalls {
    /// Up to this many calls at once in each instance. Results keep the order of their records.
    pub fn ordered(concurrency: usize) -> Self {
        Self {
            concurrency,
            is_ordered: true,
            timeout: Duration::from_secs(30),
            retries: 0,
            delay: Duration::ZERO,
        }
    }

    /// As [`ordered`](Self::ordered), but each result is emitted when it is there. None becomes late by that.
    pub fn unordered(concurrency: usize) -> Self {
        Self { is_ordered: false, ..Self::ordered(concurrency) }
    }

    /// How long one try may take: 30 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How often to try again after an error or a timeout, before the job fails. By default, never.
    pub fn retries(self, retries: u32, delay: Duration) -> Self {
        Self { retries, delay, ..self }
    }

    pub(crate) async fn make<U, E: Into<BoxError>, F: Future<Output = Result<U, E>>>(
        self,
        call: impl Fn() -> F,
    ) -> Result<U> {
        let mut tries = 0;
        loop {
            let error = match actix_rt::time::timeout(self.timeout, call()).await {
                Ok(Ok(result)) => return Ok(result),
                Ok(Err(cause)) => Error::user(cause),
                Err(_) => {
                    Error::new(ErrorKind::Timeout, format_args!("a call took longer than {:?}", self.timeout))
                }
            };
            if tries == self.retries || !error.kind().can_be_retried() {
                return Err(if tries == 0 {
                    error
                } else {
                    error.advice(format_args!("it was tried again {tries} time(s)"))
                });
            }
            tries += 1;
            actix_rt::time::sleep(self.delay).await;
        }
    }
}
