//! The steps that a writer failed to save, so that their generation's marker can say so.

use std::collections::VecDeque;
use std::path::PathBuf;

use bedplate_base::error::{Error, Result};

use crate::generation::Generation;
use crate::marker::Ending;

/// Bounds the memory of a writer whose generations are never finished.
const MAX_REMEMBERED: usize = 1024;

/// Each file's latest failure, oldest first.
#[derive(Default)]
pub(super) struct LostSteps(VecDeque<(PathBuf, Error)>);

impl LostSteps {
    /// Notes how a save went. One that succeeds makes up for an earlier failure.
    pub fn note(&mut self, path: PathBuf, failure: Option<&Error>) {
        self.0
            .retain(|(lost, _)| lost.as_os_str() != path.as_os_str());
        if let Some(failure) = failure {
            if self.0.len() == MAX_REMEMBERED {
                self.0.pop_front();
            }
            self.0.push_back((path, failure.clone()));
        }
    }

    /// `ending`, or a failure just before the first step that a reader would wait for in vain.
    pub fn correct(&mut self, generation: &Generation, ending: Ending) -> Result<Ending> {
        let first_lost = (self.0.iter())
            .filter_map(|(path, failure)| Some((generation.step_of(path)?, failure)))
            .filter(|&(step, _)| step <= ending.last_step())
            .min_by_key(|&(step, _)| step);
        let corrected = match first_lost {
            None => Ok(ending),
            Some((step, failure)) => {
                let message = ending.failure().unwrap_or(failure.message());
                Ending::new(step - 1, Some(message))
            }
        };
        self.0
            .retain(|(path, _)| generation.step_of(path).is_none());
        corrected
    }
}
