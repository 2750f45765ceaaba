@id("birth-dates")
@mask("clinic.masks.year_only")
forbid (principal, action == Action::"unmask", resource is Column in Catalog::"clinic")
when { resource.hasTag("pii") && resource.getTag("pii") == "birth date" }
unless { principal in Group::"clinicians" };

// Without @mask the column reads as NULL. A new or mistyped kind of pii is hidden too.
@id("all-other-personal-data")
forbid (principal, action == Action::"unmask", resource is Column in Catalog::"clinic")
when { resource.hasTag("pii") && !["email", "birth date"].contains(resource.getTag("pii")) }
unless { principal in Group::"clinicians" };
