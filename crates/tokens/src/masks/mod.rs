//! Leaving tokens out of the loss, as a file beside their shard says. A mask has a value for each
//! token, and 0 means that the model is not trained to predict that token. Labels serve as a
//! mask too.

mod apply;
mod file;
mod labels;
mod names;
mod pairing;

pub(crate) use apply::LossMasks;
pub(crate) use file::{MaskFile, resembles_mask};
pub(crate) use pairing::{Finder, without_masks};
