//! The C++ that is compiled for some of a source's kernels: the library, the source without its
//! other kernels, and for each a function that makes its arguments and calls it.

use std::collections::{BTreeSet, HashMap};

use bedplate_base::error::Result;

use crate::attributes::BUILTINS;
use crate::outline::{Form, Function, Outline};
use crate::rewrite::{self, Rewrite};
use crate::tokens::{Span, Tokens};

/// The start of each generated function's name.
pub const ENTRY: &str = "bedplate_entry";

/// The generated function of the kernel that has this place among those compiled together.
pub fn entry_name(place: usize) -> String {
    match place {
        0 => ENTRY.to_owned(),
        _ => format!("{ENTRY}{place}"),
    }
}

const LIBRARY: [&str; 8] = [
    include_str!("library/traits.hpp"),
    include_str!("library/vectors.hpp"),
    include_str!("library/integers.hpp"),
    include_str!("library/floats.hpp"),
    include_str!("library/groups.hpp"),
    include_str!("library/simdgroup_matrix.hpp"),
    include_str!("library/atomics.hpp"),
    include_str!("library/entry.hpp"),
];

/// With these, few sources need a precompiled library of their own.
const COMMON_SWIZZLES: [&str; 9] = ["r", "g", "b", "a", "xy", "zw", "xyz", "xyzw", "rgb"];

/// A preprocessed source.
pub struct Unit {
    pub tokens: Tokens,
    pub outline: Outline,
    rewrite: Rewrite,
    /// Macros that tell the library which of its functions can be wanted for vectors.
    words: String,
    /// For each of the outline's functions, whether other code names it.
    is_named_elsewhere: Vec<bool>,
}

impl Unit {
    pub fn new(tokens: Tokens) -> Result<Self> {
        let outline = Outline::of(&tokens)?;
        let rewrite = Rewrite::new(&tokens, &outline)?;
        let name = |function: &Function| tokens.at(function.name);
        let mut uses: HashMap<_, _> = outline
            .functions
            .iter()
            .map(|each| (name(each), 0))
            .collect();
        for index in 0..tokens.len() {
            uses.get_mut(tokens.at(index))
                .into_iter()
                .for_each(|count| *count += 1);
        }
        let is_named_elsewhere = outline
            .functions
            .iter()
            .map(|each| uses[name(each)] > 1)
            .collect();
        // The first three are those that the library itself calls.
        let called = (0..tokens.len())
            .filter(|&index| tokens.is_word(index))
            .map(|index| tokens.at(index));
        let called = called.filter(|word| {
            word.bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        });
        let words: BTreeSet<_> = ["clamp", "max", "rint"].into_iter().chain(called).collect();
        let words = words
            .iter()
            .map(|word| format!("#define __WORD_{word} __IS_NAMED\n"))
            .collect();
        Ok(Self {
            words,
            tokens,
            outline,
            rewrite,
            is_named_elsewhere,
        })
    }

    /// `wanted` has rising places among the outline's functions, and `constants` is their table.
    pub fn cpp(&self, wanted: &[usize], constants: &str) -> Result<String> {
        Ok(self.library(&self.words, &[], constants) + &self.code(wanted)?)
    }

    /// The library with all its functions and no constants. Most sources get the same one.
    pub fn whole_library(&self) -> String {
        self.library("#define __ALL_WORDS\n", &COMMON_SWIZZLES, "")
    }

    fn library(&self, words: &str, other_swizzles: &[&str], constants: &str) -> String {
        let swizzles = self.rewrite.swizzles(other_swizzles);
        // A relative name would be given the working folder, which may hold any character.
        let mut out = format!(
            "# 1 \"/library\"\n#define __SWIZZLES {swizzles}\n#define __CONSTANTS {constants}\n{words}"
        );
        // That rule is for the user's code.
        out.push_str("#pragma clang diagnostic push\n#pragma clang diagnostic ignored \"-Wc++11-narrowing\"\n");
        out.extend(LIBRARY);
        out + "#pragma clang diagnostic pop\n"
    }

    /// What follows the library.
    pub fn code(&self, wanted: &[usize]) -> Result<String> {
        let Self {
            tokens, rewrite, ..
        } = self;
        let mut out = String::new();
        let mut start = 0;
        for (number, function) in self.outline.functions.iter().enumerate() {
            let place = wanted.binary_search(&number);
            let Span { start: first, end } = function.declaration;
            // A library can have 16,000 instantiations. Those that are wanted are made by their use.
            let is_kept = function.form != Form::Instantiation
                && function.render_stage.is_none()
                && (place.is_ok() || self.is_named_elsewhere[number]);
            rewrite.write(tokens, start..if is_kept { end } else { first }, &mut out);
            start = end;
            if let Ok(place) = place {
                let call = self.call(function)?;
                rewrite::write_marker(tokens.line(function.name), &mut out);
                out += &format!("__ENTRY void {}() {{ {call}; }}", entry_name(place));
            }
        }
        rewrite.write(tokens, start..tokens.len(), &mut out);
        Ok(out + "\n")
    }

    /// What the generated function does. It fails for a kernel that is refused by name.
    pub fn call(&self, function: &Function) -> Result<String> {
        let tokens = &self.tokens;
        if let Some(stage) = function.render_stage {
            let message =
                "functions are for render stages or ray tracing, which bedplate does not support";
            return tokens.refuse(stage, format!("`{}` {message}", tokens.at(stage)));
        }
        let text = |span| self.rewrite.text(tokens, span);
        let pointer_type = match function.parameters {
            Some(opener) => format!("void (*)({})", text(tokens.inside(opener))),
            None => text(function.declaration.start + 1..function.id.start) + "*",
        };
        let parameters = self.outline.parameters_of(tokens, function)?;
        let arguments = parameters
            .into_iter()
            .map(|parameter| self.argument(parameter));
        let (id, arguments) = (
            text(function.id.clone()),
            arguments.collect::<Result<String>>()?,
        );
        Ok(format!(
            "__bedplate::enter<static_cast<{pointer_type}>(&{id}){arguments}>()"
        ))
    }

    /// A comma, and the type in `library/entry.hpp` that makes the argument.
    fn argument(&self, parameter: Span) -> Result<String> {
        let tokens = &self.tokens;
        for index in parameter
            .clone()
            .filter(|&index| tokens.at(index + 1) == "<")
        {
            if let Some(message) = rewrite::unsupported_feature(tokens.at(index)) {
                return tokens.refuse(index, message);
            }
        }
        let is_required = tokens
            .attribute(parameter.clone(), "function_constant")
            .is_none();
        let mut attributes = tokens.attributes(parameter).filter(|each| {
            !tokens.is_cpp_attribute(each) && tokens.at(each.name) != "function_constant"
        });
        let Some(attribute) = attributes.next() else {
            return Ok(format!(", __bedplate::bound<0, -1, {is_required}>"));
        };
        if let Some(second) = attributes.next() {
            return tokens.refuse(second.name, "a parameter can have only one such attribute");
        }
        let slot = self.rewrite.text(tokens, attribute.arguments);
        let maker = match tokens.at(attribute.name) {
            "buffer" => format!("bound<1, ({slot}), {is_required}>"),
            "threadgroup" => format!("bound<2, ({slot}), {is_required}>"),
            name => match BUILTINS.iter().find(|builtin| builtin.0 == name) {
                Some((_, axes, function)) => format!("builtin<{axes}, __bedplate::{function}>"),
                None => {
                    let reason = match name {
                        "texture" | "sampler" => "is for textures, which bedplate does not support",
                        "stage_in" => "is not supported; pass the data in a buffer",
                        _ => "is not an attribute of a kernel's parameter",
                    };
                    return tokens.refuse(attribute.name, format!("`{name}` {reason}"));
                }
            },
        };
        Ok(format!(", __bedplate::{maker}"))
    }

    /// The token that names each parameter of an entry, or is the nearest thing to a name.
    pub fn parameter_names(&self, function: &Function) -> Result<Vec<usize>> {
        let name = |parameter: Span| {
            let words = self.tokens.outside_angles(parameter.clone());
            words
                .filter(|&index| self.tokens.is_word(index))
                .last()
                .unwrap_or(parameter.start)
        };
        Ok(self
            .outline
            .parameters_of(&self.tokens, function)?
            .into_iter()
            .map(name)
            .collect())
    }
}
