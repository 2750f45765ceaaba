use super::*;
use crate::*;

/// The Cedar that decisions evaluate, for people to read. Each decision takes a slice of it.
pub fn cedar_policies(
    facts: &dyn Facts,
    objects: &[Securable],
    grants: &[(ObjectId, PrincipalId, Grant)],
    rules: &[Rule],
) -> Result<String> {
    let mut texts = [OWNER, OWNER_ABOVE, OPEN_BY_DEFAULT].map(|text| text.trim_end().to_owned()).to_vec();
    for (on, to, given) in grants {
        texts.push(grant(*given, &Securable::load(facts, *on)?, &*facts.principal(*to)?));
    }
    for object in objects {
        if !object.bindings().is_empty() {
            texts.extend([bound(facts, object)?, read_only(facts, object)?]);
        }
        if let Some(filter) = &object.row_filter {
            texts.push(attached_filter(facts, object, filter)?);
        }
        for (column, mask) in object.columns.iter().filter_map(|column| Some((column, column.mask.as_ref()?))) {
            texts.push(attached_mask(facts, object, column, mask)?);
        }
        for policy in &object.inherited {
            // What it comes to depends on the source as it was, which no entity describes.
            texts.push(format!("// {:?}", format!("The {object} has inherited {}.", policy.describe(facts)?)));
        }
        for policy in &object.policies {
            texts.push(tag_policy(facts, object, policy)?);
            texts.extend(policy.matches.iter().map(|found| column_match(object, found)));
        }
    }
    texts.extend(rules.iter().map(|rule| rule.text.clone()));
    Ok(texts.join("\n\n") + "\n")
}
