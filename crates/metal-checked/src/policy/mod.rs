//! Which faults count, and how they are reported: the options of the strict device.
//!
//! | Module | Job |
//! |---|---|
//! | `waiver` | rules that are turned off, by an option or by a comment in the source |
//! | `log` | the file that collects the reports of many launches |

mod log;
mod waiver;

use std::sync::Arc;

use bedplate_base::error::{Error, ErrorKind, Result, bail};
use bedplate_base::once::OnceCell;
use bedplate_metal_language::{Finding, Listing, Rule};

use log::Log;
use waiver::Waiver;

/// The most reports in one error. A log gets them all.
const MAX_LISTED: usize = 100;

/// What a fault does to its launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Report {
    /// It stops the launch.
    #[default]
    First,
    /// The launch runs to its end, and then fails.
    All,
    /// The launch runs to its end, and succeeds. Only the log tells.
    Log,
}

/// The default is the checked device's: its own rules, none turned off, and the first fault.
#[derive(Default)]
pub struct Policy {
    is_strict: bool,
    report: Report,
    waivers: Vec<Waiver>,
    log: Option<Log>,
}

impl Policy {
    /// The keys that [`Policy::strict`] takes.
    pub const KEYS: [&str; 4] = ["allow", "report", "log", "format"];

    /// Every rule, with these options as keys and values. Other keys are the caller's.
    pub fn strict(options: &[(&str, &str)]) -> Result<Self> {
        let values = |key| options.iter().filter(move |each| each.0 == key);
        let last = |key| values(key).next_back().map(|each| each.1);
        let report = match last("report") {
            None | Some("first") => Report::First,
            Some("all") => Report::All,
            Some("log") => Report::Log,
            Some(other) => bail!(
                InvalidArgument,
                "report is {other:?}; use \"first\", \"all\" or \"log\""
            ),
        };
        if last("log").is_none() && (report == Report::Log || last("format").is_some()) {
            bail!(
                InvalidArgument,
                "report=log and format need a file; add log=FILE"
            );
        }
        let waivers = values("allow").map(|each| Waiver::parse(each.1));
        Ok(Self {
            is_strict: true,
            report,
            waivers: waivers.collect::<Result<_>>()?,
            log: (last("log").map(|path| Log::open(path, last("format")))).transpose()?,
        })
    }

    /// Whether the rules that the checked device lacks are on.
    pub fn is_strict(&self) -> bool {
        self.is_strict
    }
}

/// A [`Policy`], as it applies to one kernel.
pub struct KernelPolicy {
    policy: Arc<Policy>,
    kernel: String,
    listing: Arc<dyn Listing>,
    /// Read at the first fault, so that a sound kernel does not pay for the rest of its source.
    comments: OnceCell<Vec<Waiver>>,
}

impl KernelPolicy {
    /// For the kernel called `kernel` in `listing`.
    pub fn new(policy: Arc<Policy>, kernel: &str, listing: Arc<dyn Listing>) -> Self {
        Self {
            policy,
            kernel: kernel.to_owned(),
            listing,
            comments: OnceCell::new(),
        }
    }

    pub(crate) fn listing(&self) -> &dyn Listing {
        &*self.listing
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.policy.is_strict
    }

    pub(crate) fn stops_at_first(&self) -> bool {
        self.policy.report == Report::First
    }

    /// Whether an option turns `rule` off in the whole kernel, so that its checks can be skipped.
    pub(crate) fn skips(&self, rule: Rule) -> bool {
        let mut waivers = self.policy.waivers.iter();
        waivers.any(|waiver| waiver.covers(rule, &self.kernel, None))
    }

    /// Whether its rule is off at either of its lines.
    pub(crate) fn allows(&self, finding: &Finding) -> bool {
        if !self.policy.is_strict {
            return false;
        }
        let comments = self
            .comments
            .get_or_init(|| Waiver::in_comments(self.listing()));
        self.policy.waivers.iter().chain(comments).any(|waiver| {
            let covers = |line| waiver.covers(finding.rule, &self.kernel, Some(line));
            finding.lines().any(covers)
        })
    }

    /// Reports those of the source's faults that count, as a `Compile` error.
    pub fn judge_source(&self, mut findings: Vec<Finding>) -> Result<()> {
        findings.retain(|finding| !self.allows(finding));
        self.conclude(ErrorKind::Compile, &findings)
    }

    /// Logs `findings`, and makes an error of them.
    pub(crate) fn conclude(&self, kind: ErrorKind, findings: &[Finding]) -> Result<()> {
        if let Some(log) = &self.policy.log {
            log.append(&self.kernel, findings)?;
        }
        if findings.is_empty() || self.policy.report == Report::Log {
            return Ok(());
        }
        let mut lines = Vec::new();
        if findings.len() > 1 {
            lines.push(format!("{} faults", findings.len()));
        }
        let listed = findings.iter().take(MAX_LISTED);
        lines.extend(listed.map(|finding| finding.to_text(self.is_strict())));
        if findings.len() > MAX_LISTED {
            lines.push(format!("and {} more", findings.len() - MAX_LISTED));
        }
        Err(Error::new(kind, lines.join("\n")).about(format_args!("kernel `{}`", self.kernel)))
    }
}
