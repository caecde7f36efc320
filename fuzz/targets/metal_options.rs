//! A function constant, and rules that are turned off in an option or in a source's comments.

#![no_main]

use std::sync::Arc;

use bedplate::metal::language::{Finding, Rule, Source, SourceLine};
use bedplate::metal::parse_constant;
use bedplate_fuzz::{BYTE_ORDER_MARK, accepted};
use bedplate_metal_checked::{KernelPolicy, Policy};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    if let Some(constant) = accepted(parse_constant(&text)) {
        let (_, value) = text.split_once('=').unwrap();
        assert_eq!(constant.components.len(), value.split(',').count());
    }

    if let Some(policy) = accepted(Policy::strict(&[("allow", &text)])) {
        for (rule, _) in allowed(policy, "") {
            assert_eq!(text.split('@').next(), Some(rule.name()));
        }
    }

    let in_comments = |source: &str| allowed(Policy::strict(&[]).unwrap(), source);
    let found = in_comments(&text);
    assert!(found.iter().all(|(rule, _)| text.contains(rule.name())));
    if !text.contains('\r') && !text.starts_with(BYTE_ORDER_MARK) {
        let from_windows = format!("{BYTE_ORDER_MARK}{}", text.replace('\n', "\r\n"));
        assert_eq!(in_comments(&from_windows), found);
    }
});

/// The faults in the first lines of kernel `k` that would not be reported.
fn allowed(policy: Policy, source: &str) -> Vec<(Rule, u32)> {
    let source = Arc::new(Source::new(source).unwrap());
    let policy = KernelPolicy::new(Arc::new(policy), "k", source);
    let faults = Rule::ALL
        .iter()
        .flat_map(|&rule| [1, 2, 3].map(|line| (rule, line)));
    let is_allowed = |&(rule, number): &(Rule, u32)| {
        let finding = Finding {
            rule,
            message: String::new(),
            line: SourceLine {
                file: None,
                number,
                text: String::new(),
            },
            column: 0,
            related: None,
            witness: None,
        };
        policy.judge_source(vec![finding]).is_ok()
    };
    faults.filter(is_allowed).collect()
}
