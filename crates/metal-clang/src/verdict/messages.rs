//! The rules that clang itself reports, as errors or as warnings.

use bedplate_base::error::{Result, bail};
use bedplate_metal_language::Rule;

use super::fault::Fault;
use crate::diagnostics::{self, Diagnostic};

/// Words of an error that has a rule of its own.
const ERRORS: [(&str, Rule); 7] = [
    ("narrowing]", Rule::Narrowing),
    ("Metal has no `double`", Rule::UnsupportedFeature),
    ("mismatching address spaces", Rule::AddressSpaceConversion),
    (
        "qualified with an address space",
        Rule::VariableAddressSpace,
    ),
    ("this attribute needs", Rule::Attribute),
    ("the attribute does not suit", Rule::Attribute),
    ("a slot is from", Rule::Attribute),
];

/// Words of a warning that is an error on a Mac, or a fault that no run here would show, and what
/// to say.
const WARNINGS: [(&str, Rule, &str); 5] = [
    (
        "[-Wreturn-stack-address]",
        Rule::DanglingReturn,
        "this returns a pointer or reference to a variable or temporary that ends with the function",
    ),
    (
        "variable length array",
        Rule::UnsupportedFeature,
        "Metal has no arrays of variable length",
    ),
    (
        "zero size arrays",
        Rule::UnsupportedFeature,
        "Metal has no arrays of length zero",
    ),
    (
        "class template argument deduction",
        Rule::Cpp17,
        "deducing a class template's arguments needs C++17, and so Metal 4",
    ),
    (
        "template parameters declared with",
        Rule::Cpp17,
        "a template parameter that is `auto` needs C++17, and so Metal 4",
    ),
];

pub fn faults(printed: &str) -> Result<Vec<Fault>> {
    let diagnostics = diagnostics::all(printed);
    if printed.contains("error: ") && !diagnostics.iter().any(|each| each.is_error) {
        let start: String = printed.chars().take(2000).collect();
        bail!(Compile, "clang failed:\n{start}");
    }
    let fault = |each: Diagnostic| {
        let message = each.message;
        let (rule, message) = if each.is_error {
            let known = ERRORS.iter().find(|each| message.contains(each.0));
            let plain = message.split(" [-W").next().unwrap_or_default();
            (known.map_or(Rule::Compile, |each| each.1), plain)
        } else {
            let (_, rule, text) = WARNINGS.iter().find(|each| message.contains(each.0))?;
            (*rule, *text)
        };
        Some(Fault {
            instantiation: each.instantiations.first().copied(),
            ..Fault::new(each.line, rule, message.to_owned())
        })
    };
    Ok(diagnostics.into_iter().filter_map(fault).collect())
}
