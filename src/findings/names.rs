//! Shortens the names of C++ functions, which can run to thousands of characters.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// PyTorch's templates nest more deeply than the demangler allows by default.
const RECURSION_LIMIT: u32 = 256;

/// A function's name with its namespaces, and with no return type, template arguments or
/// parameters. `symbol` may be mangled.
pub(super) fn qualified(symbol: &str) -> String {
    let full = demangled(symbol).unwrap_or_else(|| symbol.into());
    let full = full.replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
    let (mut name, mut depth) = (String::new(), 0_u32);
    for (position, character) in full.char_indices() {
        let is_operator = name.rsplit([':', ' ']).next() == Some("operator")
            && !(character.is_alphanumeric() || character == '_');
        match character {
            _ if is_operator => {
                name += if full[position..].starts_with("()") { "()" } else { "" };
                break;
            }
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    name.replace(" const", "").split_whitespace().last().unwrap_or_default().into()
}

/// A name from [`qualified`], without its namespaces.
pub(super) fn unqualified(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

fn demangled(symbol: &str) -> Option<String> {
    // Without this check, a C function named `f` would be demangled as the type `float`.
    symbol.starts_with("_Z").then_some(())?;
    let parse_options = ParseOptions::default().recursion_limit(RECURSION_LIMIT);
    let options =
        DemangleOptions::new().no_params().no_return_type().recursion_limit(RECURSION_LIMIT);
    let (symbol, _) = Symbol::with_tail_and_options(symbol.as_bytes(), &parse_options).ok()?;
    symbol.demangle_with_options(&options).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_its_types_and_keeps_its_namespaces() {
        for (symbol, expected) in [
            ("f", "f"),
            ("_Z10shift_leftPf", "shift_left"),
            ("_ZN2at6native12_GLOBAL__N_14pickIfLi2EEEvPT_", "at::native::pick"),
            ("void at::native::<unnamed>::pick<float, (int)2>(T1 *)", "at::native::pick"),
            ("unsigned int count<std::pair<int, int> >(char const*)", "count"),
            ("Table::operator()(int) const", "Table::operator()"),
            ("bool operator<(A, A)", "operator"),
            ("apply_operator(int)", "apply_operator"),
            ("run(int)::{lambda(float)#1}::operator()(float) const", "run::{lambda#1}::operator()"),
            ("_Z4stepv.cold", "step"),
        ] {
            assert_eq!(qualified(symbol), expected);
        }
    }
}
