//! A plan as text for a terminal, or as Markdown for a pull request.

use std::collections::BTreeSet;

use lakewarden_policies::{Name, Until};

use super::{AccessChange, Plan, RestrictionChange, SharingChange};
use crate::{Declaration, Edit, count};

/// How much of long lists to show.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Whole groups by their name, and the first few of other lists.
    Summary,
    Everything,
}

const LISTED_PEOPLE: usize = 8;
const LISTED_OBJECTS: usize = 5;
const LISTED_STATEMENTS: usize = 20;
const LISTED_DECLARATIONS: usize = 100;

struct Writer<'a> {
    plan: &'a Plan,
    detail: Detail,
    markdown: bool,
    out: String,
}

impl Plan {
    pub fn to_text(&self, detail: Detail) -> String {
        Writer { plan: self, detail, markdown: false, out: String::new() }.write()
    }

    pub fn to_markdown(&self, detail: Detail) -> String {
        Writer { plan: self, detail, markdown: true, out: String::new() }.write()
    }
}

fn starting(time: Option<Until>) -> String {
    time.map(|time| format!(", from {time}")).unwrap_or_default()
}

impl Writer<'_> {
    fn write(mut self) -> String {
        let plan = self.plan;
        let [after, before] = &plan.groups;
        let restrictions =
            |wanted: fn(&RestrictionChange) -> bool| plan.restrictions.iter().filter(move |change| wanted(change));
        self.section("Leaves the organization", plan.sharing.iter().map(|change| self.sharing(change)).collect());
        self.section("Gains", plan.gains.iter().map(|change| self.access('+', change, after)).collect());
        self.section(
            "Filters and masks lifted",
            restrictions(|change| change.after.is_none()).map(|change| self.restriction('+', change)).collect(),
        );
        let changed = restrictions(|change| change.before.is_some() && change.after.is_some());
        self.section("Filters and masks changed", changed.map(|change| self.restriction('~', change)).collect());
        self.section(
            "Filters and masks that begin to apply",
            restrictions(|change| change.before.is_none()).map(|change| self.restriction('-', change)).collect(),
        );
        self.section("Losses", plan.losses.iter().map(|change| self.access('-', change, before)).collect());

        let edits = self.first_of(&plan.declarations, LISTED_DECLARATIONS, |declaration| self.declaration(declaration));
        self.section("Declarations", edits);
        let given =
            self.first_of(&plan.beside_files, LISTED_STATEMENTS, |statement| self.item('=', self.code(statement)));
        self.section("Given in SQL, beside the files", given);

        let people = |changes: &[AccessChange]| {
            count(changes.iter().flat_map(|change| &change.principals).collect::<BTreeSet<_>>().len(), "principal")
        };
        let restricted = count(
            plan.restrictions.iter().flat_map(|change| &change.principals).collect::<BTreeSet<_>>().len(),
            "principal",
        );
        self.out += &match (plan.is_empty(), plan.changes_access()) {
            (true, _) => "No changes.\n".to_owned(),
            (_, false) => format!("No change in access. {} to apply.\n", count(plan.declarations.len(), "declaration")),
            _ => format!(
                "Access grows for {} and shrinks for {}. Filters or masks change for {restricted}.\n",
                people(&plan.gains),
                people(&plan.losses)
            ),
        };
        if !plan.sharing.is_empty() {
            let recipients = plan.sharing.iter().map(|change| &change.recipient).collect::<BTreeSet<_>>();
            self.out += &format!("What is shared changes for {}.\n", count(recipients.len(), "recipient"));
        }
        self.out
    }

    fn limit(&self, summed_up: usize) -> usize {
        if self.detail == Detail::Summary { summed_up } else { usize::MAX }
    }

    fn first_of<T>(&self, all: &[T], limit: usize, item: impl Fn(&T) -> String) -> Vec<String> {
        let more = all.len().saturating_sub(self.limit(limit));
        all.iter()
            .take(all.len() - more)
            .map(item)
            .chain((more > 0).then(|| self.item('~', format!("and {more} more"))))
            .collect()
    }

    fn section(&mut self, title: &str, items: Vec<String>) {
        if !items.is_empty() {
            let title = if self.markdown { format!("### {title}\n") } else { title.to_owned() };
            self.out += &format!("{title}\n{}\n\n", items.join("\n"));
        }
    }

    fn item(&self, sign: char, text: String) -> String {
        if self.markdown { format!("- {text}") } else { format!("  {sign} {text}") }
    }

    fn below(&self, label: &str, text: &str) -> String {
        format!("\n{}{label}: {}", if self.markdown { "  - " } else { "      " }, self.code(text))
    }

    /// Users' text, which must not become markup, a mention or a terminal's escape.
    fn code(&self, text: &str) -> String {
        let text: String =
            text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect();
        if !self.markdown {
            return text;
        }
        let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or_default());
        let gap = if fence.len() > 1 { " " } else { "" };
        format!("{fence}{gap}{text}{gap}{fence}")
    }

    fn list(&self, mut items: Vec<String>, limit: usize) -> String {
        let more = items.len().saturating_sub(self.limit(limit));
        items.truncate(items.len() - more);
        if more > 0 { format!("{} and {more} more", items.join(", ")) } else { items.join(", ") }
    }

    fn people(&self, people: &[Name], groups: &[(Name, Vec<Name>)]) -> String {
        let (mut items, mut rest) = (Vec::new(), people.iter().collect::<BTreeSet<_>>());
        for (group, members) in groups.iter().filter(|(_, members)| (2..=people.len()).contains(&members.len())) {
            if rest.len() <= LISTED_PEOPLE && items.is_empty() || self.detail == Detail::Everything {
                break;
            }
            if members.iter().all(|member| people.binary_search(member).is_ok())
                && members.iter().filter(|member| rest.remove(member)).count() > 0
            {
                items.push(format!("all {} in {}", members.len(), self.code(group.as_str())));
            }
        }
        items.extend(rest.into_iter().map(|name| self.code(name.as_str())));
        self.list(items, LISTED_PEOPLE)
    }

    fn objects(&self, objects: &[String], workspace: Option<&Name>) -> String {
        let listed = self.list(objects.iter().map(|object| self.code(object)).collect(), LISTED_OBJECTS);
        listed + &workspace.map(|name| format!(", in workspace {}", self.code(name.as_str()))).unwrap_or_default()
    }

    fn access(&self, sign: char, change: &AccessChange, groups: &[(Name, Vec<Name>)]) -> String {
        let privileges: Vec<_> = change.privileges.iter().map(ToString::to_string).collect();
        let (people, objects) =
            (self.people(&change.principals, groups), self.objects(&change.objects, change.workspace.as_ref()));
        self.item(sign, format!("{people}: {} on {objects}{}", privileges.join(", "), starting(change.from)))
    }

    fn restriction(&self, sign: char, change: &RestrictionChange) -> String {
        let what = match (&change.column, change.kind) {
            (Some(column), _) => format!("mask on {} of", self.code(column.as_str())),
            (None, "filter") => "row filter on".to_owned(),
            _ => "error on each read of".to_owned(),
        };
        let [after, _] = &self.plan.groups;
        let (people, objects) =
            (self.people(&change.principals, after), self.objects(&change.objects, change.workspace.as_ref()));
        self.item(sign, format!("{people}: {what} {objects}{}", starting(change.from)))
            + &self.values(change.before.as_deref(), change.after.as_deref())
    }

    fn sharing(&self, SharingChange { recipient, shared_as, before, after }: &SharingChange) -> String {
        let (sign, verb) = match (before, after) {
            (None, _) => ('+', "gets"),
            (_, None) => ('-', "loses"),
            _ => ('~', "gets otherwise"),
        };
        let text = format!("recipient {} {verb} {}", self.code(recipient.as_str()), self.code(shared_as));
        self.item(sign, text) + &self.values(before.as_deref(), after.as_deref())
    }

    fn values(&self, before: Option<&str>, after: Option<&str>) -> String {
        let values = [("was", before), ("now", after)].into_iter();
        values.filter_map(|(label, text)| Some(self.below(label, text?))).collect()
    }

    fn declaration(&self, Declaration { edit, what, place, before, after }: &Declaration) -> String {
        let (sign, verb) = match edit {
            Edit::Add => ('+', "add"),
            Edit::Change => ('~', "change"),
            Edit::Remove => ('-', "remove"),
            Edit::TakeOver => ('=', "take over"),
            Edit::Release => ('=', "leave to SQL"),
        };
        let place = place.as_ref().map(|place| format!(" ({})", self.code(place))).unwrap_or_default();
        let values = if before == after || after.is_none() {
            String::new()
        } else {
            self.values(
                before.as_deref().filter(|text| !text.is_empty()),
                after.as_deref().filter(|text| {
                    !text.is_empty() && (before.is_some() || (text.len() <= 100 && !text.contains('\n')))
                }),
            )
        };
        self.item(sign, format!("{verb} {}{place}", self.code(what))) + &values
    }
}
