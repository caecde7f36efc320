//! A file that gets each distinct fault of a process once, as text or as a line of JSON.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::{self, Path, PathBuf};

use bedplate_base::error::{Error, Result, bail};
use bedplate_base::keyed_list::KeyedList;
use bedplate_metal_language::{Finding, Rule, SourceLine};
use serde_json::json;

pub struct Log {
    /// Absolute, since the process may change its folder.
    path: PathBuf,
    is_json: bool,
    /// By kernel, rule and lines.
    written: KeyedList<(String, Rule, Vec<SourceLine>), ()>,
}

impl Log {
    /// Makes the file now, so that a bad path fails at once and a clean run leaves an empty log.
    pub fn open(path: &str, format: Option<&str>) -> Result<Self> {
        let is_json = match format {
            Some("json") => true,
            Some("text") => false,
            None => path.ends_with(".json") || path.ends_with(".jsonl"),
            Some(other) => bail!(
                InvalidArgument,
                "format is {other:?}; use \"text\" or \"json\""
            ),
        };
        let path = Path::new(path);
        let log = Self {
            path: path::absolute(path).map_err(|cause| Error::file("open", path, cause))?,
            is_json,
            written: KeyedList::new(),
        };
        log.file()?;
        Ok(log)
    }

    /// Each report is one appending write, so several processes can share the file.
    pub fn append(&self, kernel: &str, findings: &[Finding]) -> Result<()> {
        for finding in findings {
            let lines = finding.lines().cloned().collect();
            let key = (kernel.to_owned(), finding.rule, lines);
            if self.written.get(&key).is_some() {
                continue;
            }
            let record = if self.is_json {
                format!("{}\n", to_json(kernel, finding))
            } else {
                format!("kernel `{kernel}`: {}\n", finding.to_text(true))
            };
            let written = self.file()?.write_all(record.as_bytes());
            written.map_err(|cause| Error::file("write", &self.path, cause))?;
            self.written.insert(key, ());
        }
        Ok(())
    }

    fn file(&self) -> Result<File> {
        let opened = OpenOptions::new()
            .append(true)
            .create(true)
            .open(&self.path);
        opened.map_err(|cause| Error::file("open", &self.path, cause))
    }
}

fn to_json(kernel: &str, finding: &Finding) -> serde_json::Value {
    let place =
        |line: &SourceLine| json!({"file": line.file, "line": line.number, "text": line.text});
    let mut record = place(&finding.line);
    record["kernel"] = json!(kernel);
    record["rule"] = json!(finding.rule.name());
    record["message"] = json!(finding.message);
    record["related"] = json!(finding.related.as_ref().map(place));
    record["group"] = json!(finding.witness.map(|witness| witness.group));
    record["thread"] = json!(finding.witness.map(|witness| witness.thread));
    record
}
