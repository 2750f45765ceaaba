//! Paths into a document, such as `$.items[0]['unit price']`.

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Key(String),
    /// A key in any letter case, which only `payload:key` on a string has.
    LooseKey(String),
    Index(usize),
    /// `[*]`
    Each,
}

/// `None` if it is no path. The planner writes `~name` for a [`Step::LooseKey`], and doubles a quote inside quotes.
pub(crate) fn steps(path: &str, is_planners: bool) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while let Some(mark) = rest.chars().next() {
        rest = rest.get(1..)?;
        let is_loose = is_planners && rest.starts_with("~'");
        rest = if is_loose { rest.get(1..)? } else { rest };
        steps.push(match (mark, rest.chars().next()?) {
            ('.', _) => {
                let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
                rest = after;
                Step::Key(Some(name).filter(|name| !name.is_empty())?.to_owned())
            }
            ('[', quote @ ('\'' | '"')) => {
                let (mut name, doubled) = (String::new(), [quote, quote].iter().collect::<String>());
                rest = rest.get(1..)?;
                loop {
                    let (part, after) = rest.split_at(rest.find(quote)?);
                    name.push_str(part);
                    rest = after.get(1..)?;
                    if !is_planners || !after.starts_with(&doubled) {
                        break;
                    }
                    name.push(quote);
                    rest = rest.get(1..)?;
                }
                rest = rest.strip_prefix(']')?;
                if is_loose { Step::LooseKey(name) } else { Step::Key(name) }
            }
            ('[', _) => {
                let (inside, after) = rest.split_once(']')?;
                rest = after;
                if inside == "*" {
                    Step::Each
                } else {
                    Step::Index(inside.parse().ok().filter(|_| !inside.starts_with('+'))?)
                }
            }
            _ => return None,
        });
    }
    Some(steps)
}
