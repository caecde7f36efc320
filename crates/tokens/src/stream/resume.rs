//! Saving a stream's state, and going on from one.

use std::sync::Arc;

use bedplate_base::error::Result;

use super::TokenStream;
use crate::changes::{self, Schedule};
use crate::state::{Change, State};

impl TokenStream {
    /// The state after the batches given so far. It is the same on every rank.
    ///
    /// With a stride it resumes only this worker: see [`Self::set_stride`].
    pub fn state(&self) -> State {
        let (position, schedule) = self
            .schedule
            .with(|it| (self.cursor.position(), it.clone()));
        State {
            position,
            identity: self.identity.clone(),
            changes: schedule.map_or_else(Vec::new, |schedule| schedule.changes.clone()),
        }
    }

    /// Resumes from `state`, or refuses it and stays where it was.
    pub fn restore(&self, state: &State) -> Result<()> {
        state.check_resumable_by(&self.identity)?;
        self.go_on_from(state.position, &state.changes)
    }

    /// As [`Self::restore`], but this stream may have other weights, more shards or sources, or
    /// another length or global batch. Each source goes on with what is left of its epoch.
    pub fn restore_with_changes(&self, state: &State) -> Result<()> {
        if state.identity == self.identity {
            return self.restore(state);
        }
        let changes = changes::leading_to(&self.identity, &self.sources, self.epochs, state)?;
        self.go_on_from(state.position, &changes)
    }

    fn go_on_from(&self, position: u64, changes: &[Change]) -> Result<()> {
        super::check_position(position)?;
        let current = self.schedule.get();
        if current.as_ref().map_or(&[][..], |it| &it.changes) == changes {
            return self.seek(position);
        }
        let schedule = match changes {
            [] => None,
            _ => Some(Arc::new(Schedule::new(
                &self.identity,
                &self.sources,
                changes,
            )?)),
        };
        // Waits for other threads' batches, which must not move the position of the new order.
        self.cursor.with_state(|_| {
            self.schedule.with(|current| {
                *current = schedule;
                self.cursor.seek(position);
            });
            Ok(())
        })
    }
}
