//! The audit's name for each statement, and how much of its text is kept.

use lakewarden_policies::Effect;

use super::*;
use crate::auditing::Wording;

/// `create` and `MATERIALIZED VIEW` give `createMaterializedView`.
fn joined(verb: &str, noun: impl ToString) -> String {
    let noun = noun.to_string().to_lowercase();
    let words = noun.split(' ').filter_map(|word| word.split_at_checked(1));
    words.fold(verb.to_owned(), |name, (first, rest)| name + &first.to_uppercase() + rest)
}

impl Statement {
    pub(crate) fn wording(&self) -> Wording {
        let of_call =
            |call: &NamedCall| match call.arguments.iter().any(|argument| matches!(argument, Argument::Constant(_))) {
                true => Wording::Policy,
                false => Wording::Names,
            };
        match self {
            Self::Execute { .. } => Wording::Rows,
            Self::Sharing(statement) if statement.may_hold_a_token() => Wording::Unread,
            Self::Sharing(_) => Wording::Names,
            Self::Grant { .. } | Self::Principal { .. } | Self::Drop { .. } | Self::Propagate { .. } => Wording::Names,
            Self::Alter { change: Change::CreatePolicy { policy, .. }, .. } => of_call(&policy.call),
            Self::Alter { change: Change::RowFilter(call) | Change::Mask { call, .. }, .. } => {
                call.as_ref().map_or(Wording::Names, of_call)
            }
            Self::Alter { change: Change::Credential(_) | Change::ViewBody(_) | Change::Properties(_), .. } => {
                Wording::Any
            }
            Self::Alter { .. } => Wording::Names,
            // It goes by the words, and so hides more than it need.
            _ => Wording::Any,
        }
    }

    pub(crate) fn action(&self) -> String {
        let name = match self {
            Self::Query(_) => "query",
            Self::Explain { .. } => "explain",
            Self::Insert(_) => "insert",
            Self::Merge(merge) => return merge.verb.to_lowercase(),
            Self::Reshape { .. } => "alterTable",
            Self::Upkeep { task: Upkeep::Optimize { .. }, .. } => "optimize",
            Self::Upkeep { task: Upkeep::Vacuum { .. }, .. } | Self::Purge { .. } => "vacuum",
            Self::Upkeep { task: Upkeep::Truncate, .. } => "truncate",
            Self::Upkeep { task: Upkeep::Restore(_), .. } => "restore",
            Self::Refresh { .. } => "refresh",
            Self::Undrop(_) => "undropTable",
            Self::CopyInto(_) => "copyInto",
            Self::CopyTo { .. } => "copyTo",
            Self::Import(_) => "import",
            Self::Sync { .. } => "sync",
            Self::ValidateLocation(_) | Self::ValidateCredential { .. } => "validate",
            Self::SetRetentionCheck(_) | Self::SetWorkspace(_) => "set",
            Self::SetAuthorization(_) => "setAuthorization",
            Self::Prepare { .. } => "prepare",
            Self::Execute { .. } => "execute",
            Self::Deallocate(_) => "deallocate",
            Self::Use(_) => "use",
            Self::Principal { kind, change: PrincipalChange::Create { .. }, .. } => return joined("create", kind),
            Self::Principal { kind, change: PrincipalChange::Drop { .. }, .. } => return joined("drop", kind),
            Self::Principal { kind, .. } => return joined("alter", kind),
            Self::Create(create) => return joined("create", create.target.kind),
            Self::Alter { change: Change::RowFilter(_), .. } => "alterRowFilter",
            Self::Alter { change: Change::Mask { .. }, .. } => "alterMask",
            Self::Alter { change: Change::Tags { .. }, .. } | Self::Propagate { .. } => "alterTags",
            Self::Alter { change: Change::Owner(_), .. } => "alterOwner",
            Self::Alter { change: Change::CreatePolicy { .. }, .. } => "createPolicy",
            Self::Alter { change: Change::DropPolicy { .. }, .. } => "dropPolicy",
            Self::Alter { target, .. } => return joined("alter", target.kind),
            Self::Drop { target, .. } => return joined("drop", target.kind),
            Self::Grant { effect: Some(Effect::Allow), .. } => "grant",
            Self::Grant { effect: Some(_), .. } => "deny",
            Self::Grant { effect: None, .. } => "revoke",
            Self::Show(Show::Search(_)) => "search",
            Self::Show(_) => "show",
            Self::Sharing(statement) => statement.action(),
            Self::CreateToken(_) => "createToken",
            Self::DropToken(_) => "dropToken",
            Self::TakeOver { .. } => "takeOver",
        };
        name.to_owned()
    }
}
