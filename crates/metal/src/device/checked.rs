//! The interpreter as a backend: the checked device, and the strict one with its options.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bedplate_base::error::{Result, bail, error};
use bedplate_metal_checked::{self as checked, Policy};
use bedplate_metal_language::{Launch, Listing, ir};

use super::backend::{Backend, Code, IrBackend, Limits, Pipeline, Program};

const THREADS_KEY: &str = "threads";
const MEMORY_KEY: &str = "threadgroup_memory";

pub struct Interpreter {
    policy: Arc<Policy>,
    limits: Limits,
}

impl Interpreter {
    /// It needs nothing from the system.
    pub fn checked() -> Self {
        Self {
            policy: Arc::default(),
            limits: Limits::APPLE_GPU,
        }
    }

    /// `options` is empty, or `KEY=VALUE` pairs between commas.
    pub fn strict(options: &str) -> Result<Self> {
        let keys = [&[THREADS_KEY, MEMORY_KEY][..], &Policy::KEYS].concat();
        let mut pairs = Vec::new();
        for option in options.split_terminator(',') {
            match option.split_once('=') {
                Some((key, value)) if keys.contains(&key.trim()) => {
                    pairs.push((key.trim(), value.trim()));
                }
                _ => bail!(
                    InvalidArgument,
                    "strict has no option {option:?}; write KEY=VALUE, with one of {}",
                    keys.join(", ")
                ),
            }
        }
        let limit = |key: &str, range: RangeInclusive<usize>| {
            let Some((_, text)) = pairs.iter().rfind(|each| each.0 == key) else {
                return Ok(*range.end());
            };
            let value = text.parse().ok().filter(|value| range.contains(value));
            let (min, max) = range.into_inner();
            value.ok_or_else(|| error!(InvalidArgument, "{key} is {text:?}; use {min} to {max}"))
        };
        let full = Limits::APPLE_GPU;
        let limits = Limits {
            threads_per_group: limit(THREADS_KEY, 1..=full.threads_per_group as usize)? as u32,
            threadgroup_bytes: limit(MEMORY_KEY, 0..=full.threadgroup_bytes)?,
            ..full
        };
        let policy = Arc::new(Policy::strict(&pairs)?);
        Ok(Self { policy, limits })
    }
}

impl Backend for Interpreter {
    fn description(&self) -> String {
        let reported = if self.policy.is_strict() {
            "what a Mac would refuse or could get wrong"
        } else {
            "faults"
        };
        format!("an interpreter that reports {reported}")
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn load(&self, name: &str, code: Code<'_>) -> Result<Box<dyn Program>> {
        let policy = Arc::clone(&self.policy);
        let program = checked::Program::compile_under(policy, code.source()?, name)?;
        Ok(Box::new(Arc::new(program)))
    }

    fn strict_policy(&self) -> Option<&Arc<Policy>> {
        self.policy.is_strict().then_some(&self.policy)
    }

    fn as_ir_backend(&self) -> Option<&dyn IrBackend> {
        Some(self)
    }
}

impl IrBackend for Interpreter {
    fn load_ir(&self, kernel: ir::Kernel, listing: Arc<dyn Listing>) -> Result<Box<dyn Program>> {
        let program = checked::Program::new(Arc::clone(&self.policy), kernel, listing)?;
        Ok(Box::new(Arc::new(program)))
    }
}

impl Program for Arc<checked::Program> {
    fn threadgroup_bytes(&self) -> usize {
        self.kernel().threadgroup_bytes() as usize
    }

    fn thread_limit(&self) -> Option<u32> {
        self.kernel().thread_limit
    }

    /// One program serves every group size.
    fn specialise(&self, _threads: [u32; 3]) -> Result<Box<dyn Pipeline>> {
        Ok(Box::new(Arc::clone(self)))
    }
}

impl Pipeline for Arc<checked::Program> {
    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        checked::Program::run(self, launch)
    }

    unsafe fn run_parts(&self, parts: &[(&dyn Pipeline, Launch<'_>, [u32; 3])]) -> Result<()> {
        let parts: Vec<_> = parts.iter().map(|part| (part.1, part.2)).collect();
        checked::Program::run_parts(self, &parts)
    }
}
