//! The entry point: a source, whose kernels are parsed and lowered on a thread with a large stack.

use std::sync::{Arc, Mutex};

use bedplate_base::blocking;
use bedplate_base::error::{Error, ErrorKind, Result, bail, error};
use bedplate_base::fork::{PerProcess, lock};
use bedplate_base::memory::try_vec;
use bedplate_base::once::OnceCell;

use crate::arena::Arena;
use crate::diagnostic::{self, BYTE_ORDER_MARK, Diagnostic, PURPOSE, Position};
use crate::lexer::START;
use crate::listing::{Listing, SourceLine};
use crate::outline::{Extent, Outline};
use crate::signature::Parameter;
use crate::syntax::{Function, Item};
use crate::{ir, limits, lower};

/// Metal source with any number of kernels. Clones share it.
///
/// The whole text is checked once, on first use. After that, a kernel costs only its own text and
/// that of the helpers, types and constants that it uses. No syntax tree is kept.
#[derive(Clone)]
pub struct Source(Arc<Shared>);

struct Shared {
    text: String,
    /// Holds no failure but a `Compile` error, since any other may pass.
    checked: OnceCell<Result<Checked>>,
    /// Held while `checked` is filled, so that it happens once. A forked child has its own.
    checking: PerProcess<Mutex<()>>,
}

struct Checked {
    outline: Outline,
    /// An error here refuses every kernel.
    program_scope: Result<()>,
}

impl Source {
    /// Copies `text`, which fails only if memory is short.
    ///
    /// Bytes that are not UTF-8 become U+FFFD: they are in a comment, or else are refused as code.
    pub fn new(text: impl AsRef<[u8]>) -> Result<Self> {
        let mut bytes = text.as_ref();
        while let Some(rest) =
            bytes.strip_prefix(BYTE_ORDER_MARK.encode_utf8(&mut [0; 4]).as_bytes())
        {
            bytes = rest;
        }
        let pieces = || {
            bytes.utf8_chunks().flat_map(|chunk| {
                let is_valid = chunk.invalid().is_empty();
                [chunk.valid(), if is_valid { "" } else { "\u{fffd}" }]
            })
        };
        let length = pieces().map(str::len).sum();
        let room = try_vec(length, PURPOSE)?;
        let mut text = String::from_utf8(room).expect("it is empty");
        text.extend(pieces());
        Ok(Self(Arc::new(Shared {
            text,
            checked: OnceCell::new(),
            checking: PerProcess::new(),
        })))
    }

    /// The text, without a byte order mark at its start.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The kernels that it defines, in order.
    pub fn kernel_names(&self) -> Result<impl ExactSizeIterator<Item = &str>> {
        self.on_large_stack(|source| source.checked().map(drop))?;
        Ok(self.checked()?.outline.kernel_names(self.text()))
    }

    /// Checks the kernel `name`, and the helpers that it calls, and lowers them to the IR.
    pub fn compile(&self, name: &str) -> Result<ir::Kernel> {
        self.compile_then(name, Ok)
    }

    /// [`Self::compile`], followed by `finish` on a stack where it may recurse as deep as the IR
    /// nests.
    pub fn compile_then<T: Send + 'static>(
        &self,
        name: &str,
        finish: fn(ir::Kernel) -> Result<T>,
    ) -> Result<T> {
        let name = name.to_owned();
        self.on_large_stack(move |source| {
            finish(source.with_kernel(&name, Extent::Whole, lower::kernel)?)
        })
    }

    /// The buffer parameters of the kernel `name`, by rising slot. Its body is only parsed.
    pub fn signature(&self, name: &str) -> Result<Vec<Parameter>> {
        let name = name.to_owned();
        self.on_large_stack(move |source| {
            source.with_kernel(&name, Extent::Header, lower::signature)
        })
    }

    /// The text of the line at `position`, cut to the part around its column, for a message.
    pub fn excerpt(&self, position: Position) -> String {
        let checked = self
            .0
            .checked
            .get()
            .and_then(|checked| checked.as_ref().ok());
        let nearby = checked.and_then(|checked| checked.outline.item_before(position));
        diagnostic::excerpt(self.text(), nearby.unwrap_or((0, START)), position)
    }

    fn with_kernel<T>(
        &self,
        name: &str,
        extent: Extent,
        lower: impl for<'a> FnOnce(&[Item<'a>], &'a Function<'a>) -> diagnostic::Result<T>,
    ) -> Result<T> {
        let lowered = self.checked().and_then(
            |Checked {
                 outline,
                 program_scope,
             }| {
                let text = self.text();
                let Some(item) = outline.kernel(text, name) else {
                    let found: Vec<_> = outline.kernel_names(text).take(20).collect();
                    bail!(
                        Compile,
                        "the source defines no such kernel; it defines [{}]",
                        found.join(", ")
                    );
                };
                program_scope.clone()?;
                let arena = Arena::new();
                let lowered = outline
                    .items_for(text, &arena, (name, item), extent)
                    .and_then(|(items, kernel)| lower(&items, kernel));
                lowered.map_err(|cause| self.error(&cause))
            },
        );
        lowered.map_err(|error| error.about(format_args!("kernel `{name}`")))
    }

    /// The first call recurses as deep as the source nests.
    fn checked(&self) -> Result<&Checked> {
        let Shared {
            checked, checking, ..
        } = &*self.0;
        let outcome = match checked.get() {
            Some(outcome) => outcome,
            None => {
                let _guard = lock(checking.get_or_init(Mutex::default));
                match checked.get() {
                    Some(outcome) => outcome,
                    None => match self.check() {
                        Err(error) if error.kind() != ErrorKind::Compile => return Err(error),
                        outcome => checked.get_or_init(|| outcome),
                    },
                }
            }
        };
        outcome.as_ref().map_err(Error::clone)
    }

    fn check(&self) -> Result<Checked> {
        let text = self.text();
        if text.len() > limits::MAX_SOURCE_BYTES {
            bail!(
                Compile,
                "the source has {} bytes, more than the limit of {}",
                text.len(),
                limits::MAX_SOURCE_BYTES
            );
        }
        let arena = Arena::new();
        let (outline, items) = Outline::of(text, &arena).map_err(|cause| self.error(&cause))?;
        match lower::program_scope(&items).map_err(|cause| self.error(&cause)) {
            Err(error) if error.kind() != ErrorKind::Compile => Err(error),
            program_scope => Ok(Checked {
                outline,
                program_scope,
            }),
        }
    }

    fn error(&self, cause: &Diagnostic) -> Error {
        match cause {
            Diagnostic::Failure(error) => error.clone(),
            Diagnostic::Refusal { at, message } => {
                let (Position { line, column }, excerpt) = (at, self.excerpt(*at));
                error!(
                    Compile,
                    "line {line}, column {column}: {message}\n  {line} | {excerpt}"
                )
            }
        }
    }

    /// Runs `work` on a thread of ours. The limits on nesting suit its stack; a caller's may be tiny.
    fn on_large_stack<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let source = self.clone();
        blocking::run(move || work(&source))
    }
}

impl Listing for Source {
    fn quote(&self, position: Position) -> SourceLine {
        SourceLine {
            file: None,
            number: position.line,
            text: self.excerpt(position),
        }
    }

    fn files(&self) -> Vec<(Option<&str>, &[u8])> {
        vec![(None, self.text().as_bytes())]
    }
}
